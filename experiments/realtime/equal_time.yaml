title: "Real-time drone finder: other networks, given the same time"
datasets: [drones]
overrides: [recipe=realtime]
reference: Real-time
columns:
  - {name: Test F1, key: test.detection.f1, scale: 1, digits: 3}
  - {name: Test recall, key: test.detection.recall, scale: 1, digits: 3}
  - {name: Test false alarms a frame, key: test.detection.false_alarms_per_frame, scale: 1, lower_is_better: true}
  - {name: Val F1, key: val.detection.f1, scale: 1, digits: 3}
  - {name: Training (min), key: train_seconds, scale: 0.016667, digits: 1, lower_is_better: true}
  - {name: Parameters (M), key: parameters, scale: 1.0e-6, lower_is_better: true}
note: >-
  All rows have the same loss, and a threshold chosen on val. The two slow networks get few steps, so they have the
  crops of budget=quick. With budget=full, all take about as long on one thread of an AMD EPYC in float32; on other
  hardware, check the time column.
rows:
  - name: UNet
    overrides: [student=unet, recipe.steps=840, schedule.learning_rate=1e-3,
                recipe.batch=8, recipe.crop=96, loss.specks=0, "augmentation.scale=[0.5,2.2]"]
  - name: ThinDyUNet
    overrides: [student=thindyunet, recipe.steps=1060, schedule.learning_rate=2e-3,
                recipe.batch=8, recipe.crop=96, loss.specks=0, "augmentation.scale=[0.5,2.2]"]
  - name: Real-time
