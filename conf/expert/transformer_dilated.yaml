# The Transformer expert, and a spatial expert with dilated convolutions.
defaults:
  - none
  - member@members.transformer: transformer
  - member@members.dilated: dilated
