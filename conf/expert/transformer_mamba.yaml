# The Transformer and Mamba experts of the MEKD paper.
defaults:
  - none
  - member@members.transformer: transformer
  - member@members.mamba: mamba
