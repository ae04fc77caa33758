# Urban Drone Dataset with 6 classes (Chen et al.).

_target_: uavseg.data.layouts.udd.UDD6
name: udd6
root: ${data_dir}/udd6
