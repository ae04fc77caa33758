title: ThinDyUNet on generated scenes
datasets: [synthetic]
overrides:
  - recipe=thindyunet
  - dataset.size=128
  - dataset.train_scenes=64
  - dataset.val_scenes=24
  - student.width=32
  - student.depth=3
  - budget=quick
  - budget.name=demo
  - budget.steps=100
  - budget.crop=64
  - schedule.learning_rate=5e-3
columns:
  - {name: Detection F1, key: test.detection.f1}
  - {name: Pooled IoU, key: test.pixels.iou}
  - {name: Per-image IoU, key: test.per_image.iou}
note: The networks are narrowed and the run is very short, so this shows the workflow, not the method's worth.
rows:
  - name: Regular convolution
    overrides: [student=thindyunet_regular]
  - name: ThinDyUNet
    overrides: [student=thindyunet]
