# Locates flying objects in a frame and its differences from past frames, and classifies them. See docs/video.md.
defaults:
  - video_schema
  - _self_

name: video
task: thindyunet.video.module.VideoDetectionTask
center: 1.0  # Weight of the focal loss on object centers
box: 0.15  # Weight of the loss on the offsets and sizes of boxes
classification: 1.0  # Weight of the classifier's cross-entropy
label_smoothing: 0.05  # Label smoothing of that cross-entropy

patches_per_crop: 8  # Classifier samples for each crop of budget.batch
single_frames: 0.4  # Fraction of samples with fewer past frames or none
clutter: 0.5  # Fraction of samples overlaid with the background of another video
invert: 0.5  # Fraction of samples with inverted intensities
