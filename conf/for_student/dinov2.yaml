# @package _global_
# Applied automatically for student=dinov2. Only the head trains, so budget=full is as short as budget=quick.

recipe:
  steps: 500
  batch: 8
  crop: 256

budget:
  validations: 1

optimizer:
  backbone_lr_scale: 1.0  # The backbone is frozen, whatever the recipe

schedule:
  learning_rate: 2e-3
  learning_rate_ramp: 0.04

evaluation:
  tile: 512  # Small tiles, because the cost of attention is quadratic in the tile area
  tile_stride: 448
