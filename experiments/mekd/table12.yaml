title: "MEKD Table 12: gate temperatures"
datasets: [uavid, udd6]
reference: 0.2 / 0.2
plot: Consistency / confidence temperature
note: Each row gives the temperature of the consistency gate, then that of the confidence gate.
columns:
  - {name: mIoU, key: val.miou}
  - {name: mF1, key: val.mf1}
rows:
  - name: 0.1 / 0.1
    overrides: [loss.distill.consistency_temperature=0.1, loss.distill.confidence_temperature=0.1]
    published: {uavid: [68.92, 80.10], udd6: [80.41, 88.76]}
  - name: 0.2 / 0.2
    overrides: [loss.distill.consistency_temperature=0.2, loss.distill.confidence_temperature=0.2]
    published: {uavid: [69.17, 80.35], udd6: [80.68, 88.95]}
  - name: 0.3 / 0.3
    overrides: [loss.distill.consistency_temperature=0.3, loss.distill.confidence_temperature=0.3]
    published: {uavid: [69.00, 80.17], udd6: [80.46, 88.82]}
  - name: 0.2 / 0.1
    overrides: [loss.distill.consistency_temperature=0.2, loss.distill.confidence_temperature=0.1]
    published: {uavid: [69.05, 80.22], udd6: [80.53, 88.85]}
  - name: 0.1 / 0.2
    overrides: [loss.distill.consistency_temperature=0.1, loss.distill.confidence_temperature=0.2]
    published: {uavid: [69.08, 80.25], udd6: [80.57, 88.87]}
