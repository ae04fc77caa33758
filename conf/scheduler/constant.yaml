# No decay.
defaults:
  - default
  - _self_

name: constant
