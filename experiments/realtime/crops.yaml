title: "Real-time drone finder: the crops of a long run"
datasets: [drones]
overrides: [recipe=realtime]
columns:
  - {name: Val F1, key: val.detection.f1, scale: 1, digits: 3}
  - {name: Test F1, key: test.detection.f1, scale: 1, digits: 3}
  - {name: Test false alarms a frame, key: test.detection.false_alarms_per_frame, scale: 1, lower_is_better: true}
note: >-
  Each run's threshold is chosen on val, so its scores are optimistic. With budget=full, the rows have crops of 128 and 96.
rows:
  - name: Specks, wide zoom
    overrides: [loss.specks=0.5, "augmentation.scale=[0.45,3.2]"]
  - name: No specks, narrow zoom
    overrides: [recipe.crop=96, loss.specks=0, "augmentation.scale=[0.5,2.2]"]
