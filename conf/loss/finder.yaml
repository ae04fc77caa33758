# Dice and cross-entropy on one drone logit, with augmentations that reduce false alarms. See docs/drones.md.
defaults:
  - finder_schema
  - _self_

name: finder
task: thindyunet.realtime.module.RealtimeDetectionTask
dice: 1.0  # Weight of the Dice loss
cross_entropy: 1.0

clutter: 0.5  # Fraction of crops overlaid with the texture of another frame
smudges: 0.3  # Fraction of crops with a soft spot, like a small cloud
specks: ${oc.select:recipe.specks,0.0}  # Fraction of crops with a few faint, sharp marks, like bad pixels
stalks: 0.25  # Fraction of crops with a drawn lamp post or branch
invert: 0.25  # Fraction of crops with inverted intensities

outline: 0.5  # A detection includes connected pixels above this probability; null to disable
