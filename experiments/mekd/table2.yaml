title: "MEKD Table 2: comparison of networks (UDD6 in the paper)"
datasets: [udd6]
reference: MEKD-UAVSeg
note: >-
  Every network of the paper has the same loss and schedule.
  Our parameter counts leave out the heads that serve training only; the published ones include them.
  The rows marked as ours are not the paper's, and have their own augmentation, rate and full budget.
per_class: true
columns:
  - {name: mIoU, key: val.miou}
  - {name: mF1, key: val.mf1}
  - {name: OA, key: val.oa}
  - {name: Parameters (M), key: parameters, scale: 1.0e-6, lower_is_better: true}
rows:
  - name: ABCNet
    overrides: [recipe=student_only, student=abcnet]
    published: {udd6: [78.65, 87.76, 88.13, 13.74]}
    published_classes:
      udd6: {facade: 73.10, road: 70.05, vegetation: 89.79, vehicle: 71.64, roof: 88.68, other: 63.27}
  - name: BANet
    overrides: [recipe=student_only, student=banet]
    published: {udd6: [78.67, 87.83, 88.03, 12.76]}
    published_classes:
      udd6: {facade: 73.72, road: 70.59, vegetation: 89.52, vehicle: 71.75, roof: 87.77, other: 62.96}
  - name: MANet
    overrides: [recipe=student_only, student=manet]
    published: {udd6: [77.78, 87.22, 87.58, 35.86]}
    published_classes:
      udd6: {facade: 72.53, road: 68.84, vegetation: 89.49, vehicle: 70.37, roof: 87.64, other: 62.58}
  - name: DC-Swin
    overrides: [recipe=student_only, student=dcswin]
    published: {udd6: [79.89, 88.61, 88.95, 45.63]}
    published_classes:
      udd6: {facade: 75.50, road: 73.03, vegetation: 89.72, vehicle: 72.08, roof: 89.14, other: 64.95}
  - name: UNetFormer
    overrides: [recipe=student_only, student=unetformer]
    published: {udd6: [65.13, 78.00, 80.39, 11.72]}
    published_classes:
      udd6: {facade: 55.87, road: 58.40, vegetation: 87.16, vehicle: 48.16, roof: 76.08, other: 50.20}
  - name: CM-UNet
    overrides: [recipe=student_only, student=cmunet]
    published: {udd6: [73.04, 83.91, 85.06, 13.88]}
    published_classes:
      udd6: {facade: 64.76, road: 66.26, vegetation: 88.88, vehicle: 60.38, roof: 84.94, other: 55.71}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {udd6: [79.77, 88.52, 88.87, 43.32]}
    published_classes:
      udd6: {facade: 75.46, road: 72.14, vegetation: 89.68, vehicle: 72.01, roof: 89.57, other: 64.44}
  - name: PMamba
    overrides: [recipe=student_only, student=pyramidmamba]
    published: {udd6: [78.94, 87.98, 88.38, 28.76]}
    published_classes:
      udd6: {facade: 74.30, road: 71.04, vegetation: 89.31, vehicle: 70.97, roof: 89.06, other: 63.79}
  - name: UNetMamba
    overrides: [recipe=student_only, student=unetmamba]
    published: {udd6: [79.10, 88.10, 88.19, 14.75]}
    published_classes:
      udd6: {facade: 73.52, road: 71.17, vegetation: 89.33, vehicle: 72.71, roof: 88.78, other: 63.22}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {udd6: [80.11, 88.74, 88.80, 19.17]}
    published_classes:
      udd6: {facade: 75.39, road: 72.43, vegetation: 89.58, vehicle: 73.27, roof: 89.89, other: 63.78}
  - name: MEKD-UAVSeg
    published: {udd6: [80.68, 88.95, 89.12, 16.45]}
    published_classes:
      udd6: {facade: 76.52, road: 73.85, vegetation: 89.60, vehicle: 73.60, roof: 89.85, other: 64.90}
  - name: DINOv2 head (ours)
    overrides: [student=dinov2]
  - name: Foundation recipe (ours)
    overrides: [recipe=foundation]
