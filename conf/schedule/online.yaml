# After the warm-up, the experts read the student's current encoder and continue to train.
defaults:
  - two_stage
  - _self_

distill:
  teacher: online
