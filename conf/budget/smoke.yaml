# A few tiny steps that test a command without downloads. The scores are meaningless.
defaults:
  - full
  - _self_

name: smoke
steps: 12
batch: 2
crop: 64
validations: 1
validation_images: 2
validation_side: 128
downloads: false
