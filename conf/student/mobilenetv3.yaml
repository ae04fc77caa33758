# MobileNetV3-Large with an FPN.
defaults:
  - timm
  - _self_

name: mobilenetv3
backbone: mobilenetv3_large_100.ra_in1k
