# No experts. Base of the other options.
defaults:
  - schema
  - _self_

width: 320  # Feature channels of each expert
density: true  # Train the density head of Eq. 17. Without it, the density is 0.5 everywhere
members: {}  # The experts by name. Each is an option of expert/member
