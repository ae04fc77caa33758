title: "MEKD Figure 4: predictions side by side (UDD6 in the paper)"
datasets: [udd6]
reference: MEKD-UAVSeg
pictures: 4
columns:
  - {name: mIoU, key: val.miou}
rows:
  - name: DC-Swin
    overrides: [recipe=student_only, student=dcswin]
    published: {udd6: [79.89]}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {udd6: [79.77]}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {udd6: [80.11]}
  - name: MEKD-UAVSeg
    published: {udd6: [80.68]}
