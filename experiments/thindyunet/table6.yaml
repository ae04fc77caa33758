title: "ThinDyUNet Table 6: dynamic convolution, on the validation set"
datasets: [drones]
overrides: [recipe=thindyunet]
columns:
  - {name: mIoU, key: val.per_image.iou, scale: 1, digits: 3}
  - {name: Dice, key: val.per_image.dice, scale: 1, digits: 3}
  - {name: Precision, key: val.per_image.precision, scale: 1, digits: 3}
  - {name: Recall, key: val.per_image.recall, scale: 1, digits: 3}
  - {name: Pooled IoU, key: val.pixels.iou, scale: 1, digits: 3}
  - {name: Detection F1, key: val.detection.f1, scale: 1, digits: 3}
  - {name: Parameters (M), key: parameters, scale: 1.0e-6, lower_is_better: true}
note: >-
  The first four scores are means per image at 512×512 and threshold 0.9, and mIoU is the drone's IoU alone.
  The paper does not define its precision and recall, and its masks are dilated by their resizing.
  Swapping the convolutions, as the paper describes, gives 1.07 M parameters, not its 15.3 M.
rows:
  - name: Dynamic convolution
    overrides: [student=thindyunet]
    published: {drones: [0.647, 0.725, 0.973, 0.754, null, null, 1.3]}
  - name: Regular convolution
    overrides: [student=thindyunet_regular]
    published: {drones: [0.755, 0.819, 0.953, 0.786, null, null, 15.3]}
