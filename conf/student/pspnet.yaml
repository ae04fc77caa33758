# PSPNet from segmentation-models-pytorch.

name: pspnet
architecture: smp
pretrained: ${budget.downloads}
init: null
decoder: pspnet
backbone: resnet34  # Name of the segmentation-models-pytorch encoder
