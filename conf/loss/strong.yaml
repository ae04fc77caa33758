# The supervised loss with the augmentation of recipe=foundation.
defaults:
  - supervised
  - strong_schema
  - _self_
  - override /expert@_global_.expert: none
  - override /schedule@_global_.schedule: single_stage

name: strong
task: mekd.foundation.supervised.StrongAugmentationTask
strong_augmentation: 0.5  # Probability of each distortion: gamma, tint, haze and blur
