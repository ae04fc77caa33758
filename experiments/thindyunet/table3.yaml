title: "ThinDyUNet Table 3: networks on the validation set"
datasets: [drones]
overrides: [recipe=thindyunet]
reference: ThinDyUNet
columns:
  - {name: mIoU, key: val.per_image.iou, scale: 1, digits: 3}
  - {name: Dice, key: val.per_image.dice, scale: 1, digits: 3}
  - {name: Precision, key: val.per_image.precision, scale: 1, digits: 3}
  - {name: Recall, key: val.per_image.recall, scale: 1, digits: 3}
  - {name: Pooled IoU, key: val.pixels.iou, scale: 1, digits: 3}
  - {name: Detection F1, key: val.detection.f1, scale: 1, digits: 3}
note: >-
  The first four scores are means per image at 512×512 and threshold 0.9, and mIoU is the drone's IoU alone.
  The paper does not define its precision and recall, and its masks are dilated by their resizing.
  The last row is not in the paper. It has its own recipe, and sees frames at native resolution.
rows:
  - name: UNet
    overrides: [student=unet]
    published: {drones: [0.672, 0.757, 0.98, 0.696, null, null]}
  - name: PAN
    overrides: [student=pan]
    published: {drones: [0.673, 0.756, 0.985, 0.687, null, null]}
  - name: PSPNet
    overrides: [student=pspnet]
    published: {drones: [0.64, 0.64, 0.982, 0.567, null, null]}
  - name: TransUNet
    overrides: [student=transunet]
    published: {drones: [0.642, 0.733, 0.9, 0.714, null, null]}
  - name: ThinDyUNet
    overrides: [student=thindyunet]
    published: {drones: [0.647, 0.725, 0.973, 0.754, null, null]}
  - name: Real-time (ours)
    overrides: [recipe=realtime]
