# PAN from segmentation-models-pytorch.

name: pan
architecture: smp
pretrained: ${budget.downloads}
init: null
decoder: pan  # Name of the segmentation-models-pytorch architecture
backbone: resnet34  # Name of the segmentation-models-pytorch encoder
