# @package _global_
# Stop when a score on val no longer improves, and keep the best weights.

callbacks:
  early_stopping:
    _target_: pytorch_lightning.callbacks.EarlyStopping  # Callback class. Further keys are its arguments
    monitor: val/miou  # Logged score to watch
    mode: max  # max if higher is better, otherwise min
    patience: 3  # Validations without improvement after which the run stops
    min_delta: 0.0  # Smallest change that counts as an improvement

budget:
  validations: ${oc.select:recipe.validations,10}
