# Class-balanced cross-entropy and Dice (MEKD Eq. 6).
defaults:
  - supervised_schema
  - _self_

name: supervised  # Name of the loss in run names
task: mekd.supervised.SupervisedTask  # Class of the LightningModule that computes the loss
cross_entropy: 1.0  # Weight of the cross-entropy
dice: 0.5  # Weight of the Dice loss (λ_dice of Eq. 6)
class_smoothing: 1.02  # Smoothing of the class weights (μ of Eq. 7)
