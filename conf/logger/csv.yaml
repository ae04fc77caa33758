# Local files, and Lightning's CSV log in the run directory.
defaults:
  - none
  - _self_

backends:
  csv:
    _target_: pytorch_lightning.loggers.CSVLogger  # Logger class. Further keys are its arguments
    name: csv  # Subdirectory of the run directory
