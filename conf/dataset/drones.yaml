# The layout of the ThinDyUNet paper, which `uavseg label` writes.

_target_: uavseg.data.layouts.drones.Drones
name: drones
root: ${data_dir}/drones
