# Spatial expert with selective scans in four directions.

_target_: mekd.experts.spatial.SpatialExpert
depth: 2
block: mamba
