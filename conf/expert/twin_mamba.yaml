# Two Mamba experts.
defaults:
  - none
  - member@members.mamba: mamba
  - member@members.mamba2: mamba
