# Vanilla knowledge distillation: KL divergence over the classes at each pixel.
defaults:
  - distiller
  - logit_schema@distiller
  - _self_

name: kd
distiller:
  _target_: mekd.distillers.logits.VanillaKD  # Class of the distiller
  weight: 1.0  # Weight of the KL divergence
  temperature: 1.0  # Softmax temperature of the logits
