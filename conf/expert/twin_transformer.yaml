# Two Transformer experts.
defaults:
  - none
  - member@members.transformer: transformer
  - member@members.transformer2: transformer
