# Any architecture and encoder of segmentation-models-pytorch. Add its other arguments as +student.NAME=VALUE.

name: ${.decoder}_${.backbone}
architecture: smp_student
pretrained: ${budget.downloads}
init: null
decoder: fpn
backbone: resnet18  # Name of the segmentation-models-pytorch encoder
