# Adam, which adds the weight decay to the gradient.
defaults:
  - adamw
  - _self_

_target_: torch.optim.Adam
