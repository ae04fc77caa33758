# ResNet-18 with an FPN.
defaults:
  - timm
  - _self_

name: resnet18
backbone: resnet18.a1_in1k
