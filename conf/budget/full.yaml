# The recipe's own length, batch size and crop size.

name: full  # Name of the budget in captions
steps: ${recipe.steps}  # Number of optimizer steps
epochs: null  # Number of passes over the train split, in place of steps
batch: ${recipe.batch}  # Crops per step, over all devices; at least 2
crop: ${recipe.crop}  # Crop size in pixels, a multiple of 32
validations: ${oc.select:recipe.validations,10}  # Number of validations over the run. A warm-up adds one at its end
validation_images: null  # Maximum number of scored images per split; null for all
validation_side: null  # Score only a square of this size, at the center or around the drone; null for whole images
downloads: true  # Default of student.pretrained for backbones with published weights
