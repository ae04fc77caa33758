# @package _global_
# Not from a paper: a drone detector that trains on videos with boxes, and reads past frames. See docs/video.md.
defaults:
  - override /expert: none
  - override /schedule: single_stage
  - override /loss: video
  - override /student: video
  - _self_

recipe:
  steps: 10000
  batch: 8
  crop: 96
  validations: 1
  scenes: drones  # Default of dataset.kind for dataset=synthetic

augmentation:
  scale: [0.6, 2.4]
  jitter: 0.4

schedule:
  learning_rate: 6e-3
  learning_rate_ramp: 0.05
  weight_decay: 0.05

evaluation:
  feed: whole
  threshold: 0.4

trainer:
  log_every: 50
