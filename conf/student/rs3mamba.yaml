# RS3Mamba: ResNet-18 fused with VMamba-Tiny, and UNetFormer's decoder.

name: rs3mamba
architecture: rs3mamba
pretrained: ${budget.downloads}  # true, false, or a weights file of the ResNet or of VMamba-Tiny
partly_pretrained: true  # Report that the weights initialize only one of the two encoders
init: null
backbone: resnet18.a1_in1k
