title: "Fine-tuning on all labels"
datasets: [uavid]
reference: DINOv2 head
rows:
  - name: Fine-tuning recipe
    overrides: [recipe=finetune]
  - name: DINOv2 head
    overrides: [student=dinov2]
