# @package _global_
# Applied automatically for recipe=thindyunet with budget=quick. Not the paper's: it trains on crops.

budget:
  crop: 128  # A drone covers about 0.1% of a frame, so a short run learns from crops around it

augmentation:
  scale: [0.75, 1.33]
  flip: 0.5
  jitter: 0.25
  focus: 0.75

evaluation:
  feed: tiled
  tile: 1024
  tile_stride: 768
  threshold: 0.99  # High, because drones are far more common in these crops than in whole frames

loss:
  cross_entropy: 1.0

schedule:
  learning_rate: 2e-3
  learning_rate_ramp: 0.04
  cosine: true
