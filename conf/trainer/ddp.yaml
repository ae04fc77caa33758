# Distributed data parallel training on two devices of one machine.
defaults:
  - default
  - _self_

devices: 2
