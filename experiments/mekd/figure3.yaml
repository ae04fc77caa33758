title: "MEKD Figure 3: predictions side by side (UAVid in the paper)"
datasets: [uavid]
reference: MEKD-UAVSeg
pictures: 4
columns:
  - {name: mIoU, key: val.miou}
rows:
  - name: DC-Swin
    overrides: [recipe=student_only, student=dcswin]
    published: {uavid: [67.70]}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {uavid: [68.15]}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {uavid: [68.84]}
  - name: MEKD-UAVSeg
    published: {uavid: [69.17]}
