# @package _global_
# Not from a paper: DINOv2 teaches a pretrained MobileNetV3 on unlabeled images and videos.
defaults:
  - override /student: mobilenetv3_narrow
  - override /expert: dinov2
  - override /schedule: single_stage
  - _self_

recipe:
  steps: 1500
  batch: 8
  crop: 256

budget:
  validations: 1

schedule:
  learning_rate: 1.5e-3
  learning_rate_ramp: 0.04
