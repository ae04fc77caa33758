# MANet: a ResNet-50 U-Net with attention on each skip connection.

name: manet
architecture: manet
pretrained: ${budget.downloads}
init: null
backbone: resnet50.a1_in1k
