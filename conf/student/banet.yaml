# BANet: ResT-Lite and a detail path, with linear attention.

name: banet
architecture: banet
pretrained: false  # false, or the path of rest_lite.pth, which has no automatic download
init: null
