# ABCNet: ResNet-18 and a detail path, with linear attention.

name: abcnet
architecture: abcnet
pretrained: ${budget.downloads}
init: null
backbone: resnet18.a1_in1k  # Name of the timm backbone
