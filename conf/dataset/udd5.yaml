# Urban Drone Dataset with 5 classes (Chen et al.).

_target_: uavseg.data.layouts.udd.UDD5
name: udd5
root: ${data_dir}/udd5
