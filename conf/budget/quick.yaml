# A shortened run that a CPU can finish.
defaults:
  - full
  - _self_

name: quick
steps: 500
batch: 8
crop: 256
validations: 1
