# AeroScapes (Nigam et al.).

_target_: uavseg.data.layouts.aeroscapes.AeroScapes
name: aeroscapes
root: ${data_dir}/aeroscapes
