# Your own images and masks, with a classes.csv, or an annotation tool's export.

_target_: uavseg.data.layouts.folder.Folder  # Class or function that reads the layout
name: folder  # Name of the data set in run names and tables
root: ${data_dir}/folder  # Directory of the data set
format: null  # Format of an export, if the root has several: voc, roboflow, supervisely, coco, yolo, labelme, cvat or label_studio
unscored: []  # Classes excluded from mIoU
small: []  # Classes of the small-object mIoU
rare: []  # Classes of the rare-class mIoU
