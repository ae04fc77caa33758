# @package _global_
# Applied automatically for loss=mekd with expert=dinov2. See docs/foundation.md.
defaults:
  - /loss/foundation_schema@loss
  - _self_

teacher: ['student=dinov2']

dataset:
  unlabeled: null  # Directory, file or glob of unlabeled images and videos; or val, to adapt to that split's images

schedule:
  warmup: 0.0  # No warm-up, because the expert is trained in its own run

loss:
  name: foundation
  task: mekd.foundation.module.FoundationTask
  strong_augmentation: 0.5
  footage:
    share: 0.75  # Fraction of each batch taken from unlabeled frames
    frames: 200  # Maximum number of unlabeled frames, evenly spaced
    megapixels: 120  # Maximum total size of those frames. Above it, a window is cut from each
  distill:
    temperature: 2.0
    feature: 0.0
    boundary: 0.0
    routing: 0.0
    hard_regions: false
