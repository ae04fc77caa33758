# @package _global_
# Not from a paper: a small pretrained network for your own labels. See docs/finetune.md.
defaults:
  - override /student: mobilenetv3_narrow
  - override /expert: none
  - override /schedule: single_stage
  - override /loss: finetune
  - _self_

# DINOv2 is trained only if there are unlabeled frames for it to label.
teacher: ${if_unlabeled:${recipe.teacher}}

dataset:
  unlabeled: null

recipe:
  steps: ${steps_for_data:300,1000,8000}  # 300 times the square root of the megapixels, from 1,000 to 8,000
  batch: 8
  crop: 256
  teacher: ['student=dinov2']  # Value of teacher if there are unlabeled frames

budget:
  validations: 1

augmentation:
  scale: [0.5, 1.4]
  vertical_flip: 0.5
  rotate90: 1.0

optimizer:
  backbone_lr_scale: 0.15

schedule:
  learning_rate: 2e-3
  learning_rate_ramp: 0.04
  weight_decay: 0.05
