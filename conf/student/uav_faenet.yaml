# An approximation of UAV-FAENet, whose code and text were not available.

name: uav_faenet_approximation
architecture: uav_faenet
pretrained: false  # false, or the path of rest_lite.pth, which has no automatic download
init: null
