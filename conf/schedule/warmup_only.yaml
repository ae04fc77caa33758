# After the warm-up, the student trains without experts.
defaults:
  - two_stage
  - _self_

distill:
  teacher: dropped
