title: "MEKD Table 1: comparison of networks (UAVid in the paper)"
datasets: [uavid]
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
    published: {uavid: [66.40, 78.13, 85.48, 13.74]}
    published_classes:
      uavid: {building: 85.77, road: 80.92, tree: 77.88, low_vegetation: 62.46,
              moving_car: 74.12, static_car: 53.33, human: 29.29, clutter: 66.14}
  - name: BANet
    overrides: [recipe=student_only, student=banet]
    published: {uavid: [66.00, 77.86, 84.99, 12.76]}
    published_classes:
      uavid: {building: 83.90, road: 81.48, tree: 78.51, low_vegetation: 62.18,
              moving_car: 77.44, static_car: 52.01, human: 29.51, clutter: 64.58}
  - name: MANet
    overrides: [recipe=student_only, student=manet]
    published: {uavid: [66.66, 78.50, 85.19, 35.86]}
    published_classes:
      uavid: {building: 84.42, road: 80.17, tree: 78.75, low_vegetation: 62.39,
              moving_car: 68.73, static_car: 62.73, human: 29.40, clutter: 66.17}
  - name: DC-Swin
    overrides: [recipe=student_only, student=dcswin]
    published: {uavid: [67.70, 79.01, 86.58, 45.63]}
    published_classes:
      uavid: {building: 87.64, road: 82.49, tree: 79.78, low_vegetation: 64.64,
              moving_car: 76.02, static_car: 53.62, human: 29.72, clutter: 68.43}
  - name: UNetFormer
    overrides: [recipe=student_only, student=unetformer]
    published: {uavid: [57.18, 70.42, 79.75, 11.72]}
    published_classes:
      uavid: {building: 75.38, road: 75.36, tree: 72.11, low_vegetation: 56.95,
              moving_car: 64.57, static_car: 35.89, human: 20.03, clutter: 55.86}
  - name: CM-UNet
    overrides: [recipe=student_only, student=cmunet]
    published: {uavid: [59.45, 72.24, 81.59, 13.88]}
    published_classes:
      uavid: {building: 79.05, road: 78.71, tree: 73.55, low_vegetation: 56.85,
              moving_car: 69.71, static_car: 33.64, human: 24.64, clutter: 59.30}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {uavid: [68.15, 79.51, 86.01, 43.32]}
    published_classes:
      uavid: {building: 86.54, road: 81.83, tree: 79.03, low_vegetation: 63.10,
              moving_car: 75.79, static_car: 60.42, human: 30.36, clutter: 67.22}
  - name: PMamba
    overrides: [recipe=student_only, student=pyramidmamba]
    published: {uavid: [66.79, 78.43, 85.59, 28.76]}
    published_classes:
      uavid: {building: 85.93, road: 81.20, tree: 78.66, low_vegetation: 62.38,
              moving_car: 73.95, static_car: 56.45, human: 28.96, clutter: 66.48}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {uavid: [68.84, 79.97, 86.48, 19.17]}
    published_classes:
      uavid: {building: 87.37, road: 83.20, tree: 79.26, low_vegetation: 63.54,
              moving_car: 78.02, static_car: 59.53, human: 30.98, clutter: 68.25}
  - name: MEKD-UAVSeg
    published: {uavid: [69.17, 80.35, 86.62, 16.45]}
    published_classes:
      uavid: {building: 87.92, road: 83.05, tree: 79.41, low_vegetation: 65.10,
              moving_car: 77.85, static_car: 61.28, human: 30.65, clutter: 68.10}
  - name: DINOv2 head (ours)
    overrides: [student=dinov2]
  - name: Foundation recipe (ours)
    overrides: [recipe=foundation]
