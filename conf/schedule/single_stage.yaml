# AdamW with cosine decay. Stages and delays are fractions of the run, so they scale with the budget.
defaults:
  - schema
  - _self_

learning_rate: 4e-4  # Peak learning rate
weight_decay: 1e-2  # AdamW weight decay; not applied to norms, biases, or the scan's A and D
learning_rate_ramp: ${ratio:500,30000}  # Fraction of the run over which the learning rate rises to its peak
warmup: 0.0  # Fraction of the run in MEKD's first stage, which trains the experts
