# Online distillation from the first step, without a warm-up.
defaults:
  - online
  - _self_

warmup: 0.0
