# The miniature TransUNet of the ThinDyUNet authors' code. It has no pretrained weights.

name: transunet
architecture: transunet
pretrained: false
init: null
