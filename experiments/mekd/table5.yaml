title: "MEKD Table 5: hard regions"
datasets: [uavid, udd6]
note: >-
  The small objects are cars and humans in UAVid, and vehicles in UDD6. UAVid's rare classes are static cars,
  humans and clutter. The paper gives no boundary tolerance, so its boundary scores do not compare with ours.
columns:
  - {name: Small-object mIoU, key: val.small_miou}
  - {name: Rare-class mIoU, key: val.rare_miou}
  - {name: Boundary F, key: val.boundary_f}
  - {name: mIoU, key: val.miou}
rows:
  - name: Student alone
    overrides: [recipe=student_only]
    published: {uavid: [51.20, 48.35, 63.40, null], udd6: [68.20, null, 70.55, 77.50]}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {uavid: [56.18, 52.92, 68.85, null], udd6: [73.27, null, 74.60, 80.11]}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {uavid: [55.52, 52.67, 68.20, null], udd6: [72.01, null, 73.85, 79.77]}
  - name: MEKD-UAVSeg
    published: {uavid: [56.59, 53.34, 70.15, null], udd6: [73.60, null, 75.42, 80.68]}
