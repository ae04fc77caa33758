# Generated scenes, written below dataset.root on first use.

_target_: uavseg.data.layouts.synthetic.synthetic
name: synthetic
kind: ${oc.select:recipe.scenes,aerial}  # Scene type: aerial or drones
root: ${cache_dir}/synthetic
train_scenes: 48  # Number of train scenes
val_scenes: 12  # Number of val scenes, and of test scenes for drones
size: 384  # Scene size in pixels, from 32 to 4096
seed: 0  # Seed of the scene generator, independent of the run's seed
