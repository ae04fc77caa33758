# EfficientNet-Lite0 with an FPN.
defaults:
  - timm
  - _self_

name: efficientnet_lite
backbone: efficientnet_lite0.ra_in1k
