# UNetFormer: ResNet-18 with window attention in the decoder.

name: unetformer
architecture: unetformer
pretrained: ${budget.downloads}
init: null
backbone: resnet18.a1_in1k
