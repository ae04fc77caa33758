# The settings that belong to no group, and the default option of each group.
defaults:
  - schema
  - dataset: ???
  - expert: transformer_mamba
  - schedule: two_stage
  - loss: mekd  # After expert and schedule, which a loss can override
  - student: stdc2  # After those three, which student=dinov2 overrides
  - optimizer: adamw
  - scheduler: default
  - budget: full
  - trainer: default
  - logger: wandb
  - _self_
  - recipe: mekd
  - optional tuning: ${recipe}_${budget}  # Adapts a recipe to a budget
  - optional for_expert: ${loss}_${expert}  # Values that an option sets outside its group
  - optional for_student: ${student}
  - augmentation: default  # After the recipe, whose values it adds to or replaces
  - callbacks: []  # Last, as early stopping needs several validations in every recipe
  - override hydra/sweeper: uavseg
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Teacher of a distiller such as loss=kd: a model file, a run directory, or the overrides of a run to train first
teacher: null

callbacks: {}  # Lightning callbacks by name, each with its class as _target_

dataset:
  # Fraction of train images that keep their labels, evenly spaced. recipe=finetune uses the rest as unlabeled data
  labeled_share: 1.0
  allow_overlap: false  # Accept near-identical images in two splits, and record them with the scores
  title: null  # Display name of the data set in tables; null for dataset.name. Not part of a run's name
  folds: null  # Number of cross-validation folds, into which train and val are pooled and split by group
  fold: null  # Index of the fold that is the val split, from 0 to folds - 1

# Dotted paths of your own networks that the model files in teacher and student.init may name
trusted_code: []

seed: 0  # Seed of the initial weights, crops and dropout
data_dir: data  # Parent directory of the data sets
runs_dir: runs  # Parent directory of the runs
tables_dir: tables  # Output directory of tables and data reports
cache_dir: ${user_cache:}  # Directory of decoded frames and generated scenes; by default the platform's user cache
stale: stop  # Action if a run's code has changed since it was trained: stop, reuse or retrain

augmentation:
  scale: [0.5, 2.0]  # Range of the random zoom factor
  flip: 0.5  # Probability of a horizontal flip
  jitter: 0.25  # Maximum relative change of brightness, contrast and saturation
  small_quantile: 0.5  # Area quantile below which an object is small (q of MEKD Eq. 19)
  vertical_flip: 0.0  # Probability of a vertical flip
  rotate90: 0.0  # Probability of a rotation by 0, 90, 180 or 270 degrees, chosen uniformly
  distortion: null  # Probability of each of gamma, tint, haze and blur; null for loss.strong_augmentation, or 0
  clutter: null  # Probability of overlaying another frame's texture; null for loss.clutter, or 0. Drone recipes only
  smudges: null  # Probability of a soft spot, like a small cloud; null for loss.smudges, or 0
  specks: null  # Probability of a few faint, sharp marks, like bad pixels; null for loss.specks, or 0
  stalks: null  # Probability of a drawn lamp post or branch; null for loss.stalks, or 0. Drone recipes only
  invert: null  # Probability of inverted intensities; null for loss.invert, or 0
  transforms: []  # Albumentations transforms that are applied last, each with its class as _target_

evaluation:
  tile: 1024  # Tile size in pixels, a multiple of 32. Stored in the model
  tile_stride: 768  # Distance between tiles in pixels, a multiple of 32
  boundary_tolerance: 3  # Tolerance of the boundary F-score in pixels; below 1, a fraction of the image diagonal
  tta: none  # Test-time augmentation: none, or flip to average each frame with its mirror image

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${runs_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  job:
    name: uavseg
    chdir: false
