# SGD with momentum. It needs a higher schedule.learning_rate than AdamW, such as 0.01.
defaults:
  - adamw
  - _self_

_target_: torch.optim.SGD
momentum: 0.9  # Momentum factor
nesterov: false  # Use Nesterov momentum
