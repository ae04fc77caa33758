title: "MEKD Table 13: Dice weight"
datasets: [uavid, udd6]
reference: Dice 0.5
plot: Weight of the Dice loss
columns:
  - {name: mIoU, key: val.miou}
  - {name: mF1, key: val.mf1}
rows:
  - name: Dice 0.25
    overrides: [loss.dice=0.25]
    published: {uavid: [69.02, 80.18], udd6: [80.49, 88.82]}
  - name: Dice 0.5
    overrides: [loss.dice=0.5]
    published: {uavid: [69.17, 80.35], udd6: [80.68, 88.95]}
  - name: Dice 1.0
    overrides: [loss.dice=1.0]
    published: {uavid: [68.96, 80.12], udd6: [80.43, 88.78]}
