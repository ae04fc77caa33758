# Videos with a box for each frame, as in the Anti-UAV releases, for recipe=video.

_target_: uavseg.data.layouts.antiuav.AntiUav
name: antiuav
root: ${data_dir}/antiuav
stills: null  # Directory of a data set in the drones layout, whose train split is added to the videos
