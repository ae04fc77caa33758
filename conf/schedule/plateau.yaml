# AdamW, controlled by the Dice loss on val. The checkpoint with the lowest loss becomes the model.
defaults:
  - plateau_schema
  - _self_

learning_rate: 1e-4
weight_decay: 1e-2  # AdamW weight decay; not applied to norms or biases
learning_rate_ramp: 0.0
warmup: 0.0
cosine: false  # Also decay the learning rate to 0 along a cosine

validations: ${budget.validations}  # Number of validations, the unit of patience, cooldown and stop_patience
factor: 0.15  # Learning rate multiplier on a plateau
patience: 10  # Validations without improvement before the learning rate is reduced
cooldown: 5  # Validations to wait after a reduction
stop_patience: 10  # Stop after this many validations since the best that are worse by more than stop_margin
stop_margin: 1e-3  # Tolerance of early stopping, in Dice loss
