# Not from the paper: a frozen DINOv2 as the only expert.
defaults:
  - none
  - member@members.transformer: pretrained
