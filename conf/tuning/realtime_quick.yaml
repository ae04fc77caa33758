# @package _global_
# Applied automatically for recipe=realtime with budget=quick.

budget:
  steps: 2000
  batch: 16
  crop: 96  # Small crops are more efficient, because a drone covers little of any crop

recipe:
  specks: 0.0  # Disabled, because a short run cannot learn to distinguish specks from faint drones

augmentation:
  scale: [0.5, 2.2]  # Narrower, because a short run cannot cover the full zoom range
