# Orthomosaics of any size, each with polygons or a label raster of the same stem.

_target_: uavseg.data.layouts.geo.Geo
name: geo
root: ${data_dir}/geo
class_field: class  # Attribute that holds a polygon's class; null makes each layer one class
layers: null  # GeoPackage layers to read; null for the only one with the class field
background: null  # Class of the pixels outside all polygons; null ignores them
gsd: null  # Meters per pixel to resample the maps to; null for the median of the maps
block_size: null  # Size of the split's blocks in pixels, from 32 to 4096; null for 1024, or less on a small map
gap: null  # Pixels between the scored part of val and the train blocks; null for a sixteenth of a block
unscored: []
small: []
rare: []
