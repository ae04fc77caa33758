# Not from the paper: a frozen DINOv2 as the Transformer expert, beside the Mamba expert.
defaults:
  - none
  - member@members.transformer: pretrained
  - member@members.mamba: mamba
