# @package _global_
# Not from a paper: a small drone detector for whole frames at native resolution. See docs/drones.md.
defaults:
  - override /expert: none
  - override /schedule: plateau
  - override /loss: finder
  - override /student: realtime
  - _self_

recipe:
  steps: 12000
  batch: 16
  crop: 128
  specks: 0.5  # Default of loss.specks
  scenes: drones  # Default of dataset.kind for dataset=synthetic

budget:
  validations: 1

augmentation:
  scale: [0.45, 3.2]
  jitter: 0.4
  focus: 0.85  # Fraction of crops aimed at a drone or a high-contrast spot. Drone recipes only; 0 unless set

schedule:
  learning_rate: 8e-3
  learning_rate_ramp: 0.04
  weight_decay: 0.05
  cosine: true

evaluation:
  feed: whole  # Input mode: tiled (unless set), whole, or stretched to evaluation.tile. Stored in the model
  threshold: null  # Probability above which a pixel is a drone. With loss=finder, null selects it on val

trainer:
  log_every: 50
