# Local files only.
defaults:
  - wandb
  - _self_

wandb: false
