# Local files, and TensorBoard events in the run directory. Needs the tensorboard extra.
defaults:
  - none
  - _self_

backends:
  tensorboard:
    _target_: pytorch_lightning.loggers.TensorBoardLogger  # Logger class. Further keys are its arguments
    name: tensorboard  # Subdirectory of the run directory
    version: ""  # Further subdirectory. Without one, a resumed run continues its curves
    default_hp_metric: false  # Log Lightning's placeholder metric
