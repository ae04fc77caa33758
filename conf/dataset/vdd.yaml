# Varied Drone Dataset (Cai et al.).

_target_: uavseg.data.layouts.udd.VDD
name: vdd
root: ${data_dir}/vdd
