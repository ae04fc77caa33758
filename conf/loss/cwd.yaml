# Channel-wise distillation: KL divergence over the positions of each class's logits.
defaults:
  - distiller
  - logit_schema@distiller
  - _self_

name: cwd
distiller:
  _target_: mekd.distillers.logits.ChannelWiseKD
  weight: 3.0
  temperature: 4.0
