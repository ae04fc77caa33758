# The Transformer expert alone.
defaults:
  - none
  - member@members.transformer: transformer
