title: "Fine-tuning on a ninth of the labels"
datasets: [uavid]
note: >-
  A ninth of the train images keep their labels, and DINOv2 labels the others.
  Both students have the same steps and augmentation.
overrides: [recipe=finetune, dataset.labeled_share=0.11]
rows:
  - name: Student alone
    overrides: [teacher=null]
  - name: With pseudo-labels
