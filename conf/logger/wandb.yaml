# Local files, and Weights & Biases.

wandb: true  # Log to W&B
online: false  # Upload during training. If false, W&B writes into the run directory and opens no connection
project: uavseg  # W&B project
entity: null  # W&B user or team
group: null  # W&B group. A table sets it to the row name
tags: []  # W&B tags. A table adds its name
log_model: false  # Log the model file as a W&B artifact
backends: {}  # Further Lightning loggers by name, each with its class as _target_
