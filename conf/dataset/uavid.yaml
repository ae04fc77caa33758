# UAVid, 2020 release (Lyu et al.).

_target_: uavseg.data.layouts.uavid.UAVid
name: uavid
root: ${data_dir}/uavid
