# Spatial expert with attention in place of the scans.

_target_: mekd.experts.spatial.SpatialExpert  # Class of the expert
depth: 2  # Number of blocks
block: attention  # Block type of a spatial expert: mamba, dilated or attention
