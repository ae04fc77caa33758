# Not from the paper: a frozen DINOv2-small as the semantic expert.

_target_: mekd.foundation.expert.PretrainedExpert
layers: [6, 9, 12]  # Transformer layers that the expert reads
pretrained: ${budget.downloads}  # true, false, or a copy of model.safetensors from facebook/dinov2-small
