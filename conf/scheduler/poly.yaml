# Polynomial decay down to zero.
defaults:
  - default
  - _self_

name: poly
power: 0.9  # Exponent of the decay
