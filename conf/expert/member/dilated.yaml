# Spatial expert with dilated convolutions in place of the scans.

_target_: mekd.experts.spatial.SpatialExpert
depth: 2
block: dilated
