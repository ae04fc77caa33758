title: "MEKD Table 11: activation of the uncertainty mask"
datasets: [uavid, udd6]
reference: Epoch 10
plot: Activation, after the warm-up
note: An epoch is a three-hundredth of the run.
columns:
  - {name: mIoU, key: val.miou}
  - {name: mF1, key: val.mf1}
rows:
  - name: Epoch 0
    overrides: ["schedule.distill.uncertainty_delay=${ratio:0,300}"]
    published: {uavid: [68.79, 79.98], udd6: [80.21, 88.70]}
  - name: Epoch 5
    overrides: ["schedule.distill.uncertainty_delay=${ratio:5,300}"]
    published: {uavid: [69.03, 80.23], udd6: [80.52, 88.86]}
  - name: Epoch 10
    overrides: ["schedule.distill.uncertainty_delay=${ratio:10,300}"]
    published: {uavid: [69.17, 80.35], udd6: [80.68, 88.95]}
  - name: Epoch 15
    overrides: ["schedule.distill.uncertainty_delay=${ratio:15,300}"]
    published: {uavid: [69.05, 80.22], udd6: [80.55, 88.84]}
  - name: Epoch 20
    overrides: ["schedule.distill.uncertainty_delay=${ratio:20,300}"]
    published: {uavid: [68.91, 80.08], udd6: [80.38, 88.76]}
