# @package _global_
# The MEKD recipe without experts: supervised training of the student.
defaults:
  - mekd
  - override /expert: none
  - override /loss: supervised
  - override /schedule: single_stage
  - _self_
