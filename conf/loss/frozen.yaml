# The supervised loss for student=dinov2, which reuses the frozen backbone's features for several steps.
defaults:
  - supervised
  - frozen_schema
  - _self_

name: frozen
task: mekd.foundation.supervised.FrozenBackboneTask
strong_augmentation: 0.5
passes: 4  # Number of steps that reuse each batch
