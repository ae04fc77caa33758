# Our reconstruction of boundary and relation distillation from its abstract. The weights are untuned.
defaults:
  - distiller
  - brd_schema@distiller
  - _self_

name: brd_reconstruction
distiller:
  _target_: mekd.distillers.brd.BRD
  boundary_weight: 10.0  # Weight of the boundary term. Decays linearly to 0 over the run
  relation_weight: 1.0  # Weight of the relation term. Decays linearly to 0 over the run
  similarity_temperature: 0.1  # Softmax temperature of feature similarities
