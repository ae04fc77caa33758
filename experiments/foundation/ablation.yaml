title: "Foundation recipe: its parts"
datasets: [uavid]
note: A fifth of the train images keep their labels. Each row changes one part of the student's training.
overrides: [recipe=foundation, dataset.labeled_share=0.2]
rows:
  - name: Whole recipe
  - name: No strong augmentation
    overrides: [loss.strong_augmentation=0]
