title: "Real-time drone finder: what each part of the training adds"
datasets: [drones]
overrides: [recipe=realtime, budget=quick]
columns:
  - {name: Detection F1, key: val.detection.f1, scale: 1, digits: 3}
  - {name: Recall, key: val.detection.recall, scale: 1, digits: 3}
  - {name: False alarms a frame, key: val.detection.false_alarms_per_frame, scale: 1, lower_is_better: true}
  - {name: Pooled IoU, key: val.pixels.iou, scale: 1, digits: 3}
note: Each run's threshold is chosen on val, so these scores are optimistic.
rows:
  - name: Everything
  - name: No outline
    overrides: [loss.outline=null]
  - name: No clutter
    overrides: [loss.clutter=0]
  - name: No smudges
    overrides: [loss.smudges=0]
  - name: No stalks
    overrides: [loss.stalks=0]
  - name: No inversion
    overrides: [loss.invert=0]
