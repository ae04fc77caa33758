# The Transformer expert, and a spatial expert with attention blocks.
defaults:
  - none
  - member@members.transformer: transformer
  - member@members.attention: attention
