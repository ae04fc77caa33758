title: "Foundation recipe: adaptation to the footage that is scored"
datasets: [uavid]
reference: DINOv2 expert
note: The adapted rows have trained on the val images without their labels, so their scores are not held-out accuracy.
overrides: [recipe=foundation, dataset.unlabeled=val]
rows:
  - name: Student alone
    overrides: [loss=strong]
  - name: DINOv2 expert
    overrides: [student=dinov2]
  - name: Adapted student
  - name: Adapted, no strong augmentation
    overrides: [loss.strong_augmentation=0]
