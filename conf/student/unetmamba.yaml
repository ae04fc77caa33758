# UNetMamba: ResT-Lite with four-direction scans in the decoder.

name: unetmamba
architecture: unetmamba
pretrained: false  # false, or the path of rest_lite.pth, which has no automatic download
init: null
