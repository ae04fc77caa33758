title: "ThinDyUNet Table 4: networks on the test set"
datasets: [drones]
overrides: [recipe=thindyunet]
reference: ThinDyUNet
pictures: 6  # Figures 7 to 10: three infrared and three visible frames, cropped around the drone
columns:
  - {name: mIoU, key: test.per_image.iou, scale: 1, digits: 3}
  - {name: Dice, key: test.per_image.dice, scale: 1, digits: 3}
  - {name: Precision, key: test.per_image.precision, scale: 1, digits: 3}
  - {name: Recall, key: test.per_image.recall, scale: 1, digits: 3}
  - {name: Pooled IoU, key: test.pixels.iou, scale: 1, digits: 3}
  - {name: Detection F1, key: test.detection.f1, scale: 1, digits: 3}
note: >-
  The first four scores are means per image at 512×512 and threshold 0.9, and mIoU is the drone's IoU alone.
  The paper does not define its precision and recall, and its masks are dilated by their resizing.
  The last row is not in the paper. It has its own recipe, and sees frames at native resolution.
rows:
  - name: UNet
    overrides: [student=unet]
    published: {drones: [0.79, 0.846, 0.95, 0.821, null, null]}
  - name: PAN
    overrides: [student=pan]
    published: {drones: [0.327, 0.393, 0.914, 0.332, null, null]}
  - name: PSPNet
    overrides: [student=pspnet]
    published: {drones: [0.691, 0.793, 0.896, 0.757, null, null]}
  - name: TransUNet
    overrides: [student=transunet]
    published: {drones: [0.404, 0.487, 0.74, 0.493, null, null]}
  - name: ThinDyUNet
    overrides: [student=thindyunet]
    published: {drones: [0.646, 0.744, 0.872, 0.75, null, null]}
  - name: Real-time (ours)
    overrides: [recipe=realtime]
