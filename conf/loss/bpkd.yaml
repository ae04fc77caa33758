# Boundary-privileged knowledge distillation. Its weights are large; loss.distillation scales them together.
defaults:
  - distiller
  - bpkd_schema@distiller
  - _self_

name: bpkd
distiller:
  _target_: mekd.distillers.bpkd.BPKD
  body_weight: 20.0  # Weight of the channel-wise KL divergence away from label edges
  edge_weight: 50.0  # Weight of the KL divergence along label edges
  class_weight: 2.0  # Weight α of each class's edge term
  body_temperature: 4.0  # Softmax temperature of the body term
  edge_temperature: 1.0  # Softmax temperature of the edge term
  band: 7  # Size in pixels of the kernel that dilates and erodes the labels
