# Dice loss on one drone logit, as in the ThinDyUNet authors' code. The paper names no loss.
defaults:
  - dice_schema
  - _self_

name: dice
task: thindyunet.module.DroneTask
dice: 1.0  # Weight of the Dice loss
cross_entropy: 0.0
