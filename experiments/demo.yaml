title: MEKD-UAVSeg on generated scenes
datasets: [synthetic]
overrides:
  - student=stdc1
  - student.width=64
  - expert.width=80
  - budget=quick
  - budget.name=demo
  - budget.steps=300
  - budget.crop=128
  - schedule.learning_rate=2e-3
columns:
  - {name: mIoU, key: val.miou}
  - {name: Small-object mIoU, key: val.small_miou}
  - {name: Boundary F, key: val.boundary_f}
  - {name: OA, key: val.oa}
note: The networks are narrowed and the run is very short, so this shows the workflow, not the method's worth.
rows:
  - name: Student alone
    overrides: [recipe=student_only]
  - name: MEKD-UAVSeg
