# PyramidMamba (PMamba): ResNet-18 with one Mamba mixer over a pooled pyramid.

name: pyramidmamba
architecture: pyramidmamba
pretrained: ${budget.downloads}
init: null
backbone: resnet18.a1_in1k
