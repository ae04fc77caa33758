# The Mamba expert alone.
defaults:
  - none
  - member@members.mamba: mamba
