# MobileNetV3-Large with a 64-channel FPN.
defaults:
  - mobilenetv3
  - _self_

name: mobilenetv3_narrow
width: 64
