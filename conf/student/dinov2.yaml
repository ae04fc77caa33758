# A frozen DINOv2-small with a light head. See also for_student/dinov2.yaml.
defaults:
  - _self_
  - override /expert@_global_.expert: none
  - override /schedule@_global_.schedule: single_stage
  - override /loss@_global_.loss: frozen

name: dinov2
architecture: dinov2
pretrained: ${budget.downloads}  # true, false, or a copy of model.safetensors from facebook/dinov2-small
init: null
layers: [6, 9, 12]  # Transformer layers that the head reads
width: 128  # Channels of the head
