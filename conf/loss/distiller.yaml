# Base of the distillers, not for direct use: the supervised loss plus terms that need teacher=MODEL.
defaults:
  - supervised
  - distiller_schema
  - _self_
  - override /expert@_global_.expert: none
  - override /schedule@_global_.schedule: single_stage

task: mekd.distillers.module.DistillerTask
distillation: 1.0  # Multiplier of all distillation terms
