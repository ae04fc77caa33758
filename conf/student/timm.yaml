# Any backbone from timm.list_models() with an FPN.

name: ${.backbone}
architecture: timm_fpn
pretrained: ${budget.downloads}
init: null
backbone: ???
width: 256
