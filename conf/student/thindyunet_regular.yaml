# ThinDyUNet with regular convolutions, for the paper's Tables 6 and 7.
defaults:
  - thindyunet
  - _self_

name: thindyunet_regular
kernels: 0  # Kernels of each dynamic convolution (N of Eq. 4); 0 gives regular convolutions
