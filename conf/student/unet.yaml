# U-Net from segmentation-models-pytorch.

name: unet
architecture: smp
pretrained: ${budget.downloads}
init: null
decoder: unet
backbone: resnet34  # Name of the segmentation-models-pytorch encoder
