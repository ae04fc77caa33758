# @package _global_
# The MEKD-UAVSeg paper: 300 epochs, taken as 100 steps each.

recipe:
  steps: 30000  # Value of budget.steps under budget=full
  batch: 16  # Value of budget.batch under budget=full
  crop: 512  # Value of budget.crop under budget=full
