# @package _global_
# Applied automatically for recipe=video with budget=quick.

budget:
  steps: 2000
  batch: 8
  crop: 96
