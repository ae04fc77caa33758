# The loss of recipe=finetune: the supervised loss, with a teacher's pseudo-labels on any unlabeled frames.
defaults:
  - supervised
  - finetune_schema
  - _self_
  - override /expert@_global_.expert: none
  - override /schedule@_global_.schedule: single_stage

name: finetune
task: mekd.foundation.finetune.FinetuneTask
strong_augmentation: 0.5  # Probability of each distortion: gamma, tint, haze and blur
anchor: 0.2  # Probability of placing a crop around one class. Rare classes are chosen more often
paste: 0.3  # Probability of pasting one class, chosen likewise, from another crop
recolor: 0.7  # Probability of shifting the hue and changing the color of each class separately
freeze_stem: true  # Freeze the layers up to stride 4 of a pretrained timm encoder
freeze_batch_norm: true  # Keep the BatchNorm statistics of a pretrained encoder
footage:
  share: 0.75  # Fraction of each batch taken from unlabeled frames
  frames: 200  # Maximum number of unlabeled frames, evenly spaced
  megapixels: 120  # Maximum total size of those frames. Above it, a window is cut from each
