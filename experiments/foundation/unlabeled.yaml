title: "Foundation recipe: a fifth of the labels"
datasets: [uavid]
note: >-
  A fifth of the train images keep their labels, and the expert labels the others.
  Both rows have the same student, steps and augmentation. One expert serves every seed.
overrides: [recipe=foundation, dataset.labeled_share=0.2]
rows:
  - name: Student alone
    overrides: [loss=strong]
  - name: Taught by DINOv2
