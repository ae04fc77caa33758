# @package _global_
# Section 5.2 of the ThinDyUNet paper. tuning/thindyunet_quick.yaml adapts it to budget=quick.
defaults:
  - override /student: thindyunet
  - override /expert: none
  - override /schedule: plateau
  - override /loss: dice
  - _self_

recipe:
  epochs: 50  # Passes over the train split under budget=full
  steps: ${steps_in:${.epochs}}
  validations: ${.epochs}  # Value of budget.validations under budget=full
  batch: 24
  crop: 512
  scenes: drones

augmentation:
  scale: [1.0, 1.0]
  flip: 0.0
  jitter: 0.0

evaluation:
  feed: stretched
  tile: ${budget.crop}
  tile_stride: ${.tile}
  threshold: 0.9
