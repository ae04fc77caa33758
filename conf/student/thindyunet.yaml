# ThinDyUNet: a thin U-Net with dynamic convolutions in the encoder.

name: thindyunet
architecture: thindyunet
pretrained: false
init: null
width: 64  # Channels of every block
depth: 7  # Number of pooling stages
kernels: 2  # Kernels of each dynamic convolution (N of Eq. 4); 0 gives regular convolutions
