title: "MEKD Figure 5: accuracy against size"
datasets: [uavid, udd6]
reference: MEKD-UAVSeg
note: >-
  Our parameter counts leave out the heads that serve training only; the published ones include them.
  The rows marked as ours are not the paper's, and have their own augmentation, rate and full budget.
scatter: [Parameters (M), mIoU]
columns:
  - {name: mIoU, key: val.miou}
  - {name: Parameters (M), key: parameters, scale: 1.0e-6, lower_is_better: true}
rows:
  - name: ABCNet
    overrides: [recipe=student_only, student=abcnet]
    published: {uavid: [66.40, 13.74], udd6: [78.65, 13.74]}
  - name: BANet
    overrides: [recipe=student_only, student=banet]
    published: {uavid: [66.00, 12.76], udd6: [78.67, 12.76]}
  - name: MANet
    overrides: [recipe=student_only, student=manet]
    published: {uavid: [66.66, 35.86], udd6: [77.78, 35.86]}
  - name: DC-Swin
    overrides: [recipe=student_only, student=dcswin]
    published: {uavid: [67.70, 45.63], udd6: [79.89, 45.63]}
  - name: UNetFormer
    overrides: [recipe=student_only, student=unetformer]
    published: {uavid: [57.18, 11.72], udd6: [65.13, 11.72]}
  - name: CM-UNet
    overrides: [recipe=student_only, student=cmunet]
    published: {uavid: [59.45, 13.88], udd6: [73.04, 13.88]}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {uavid: [68.15, 43.32], udd6: [79.77, 43.32]}
  - name: PMamba
    overrides: [recipe=student_only, student=pyramidmamba]
    published: {uavid: [66.79, 28.76], udd6: [78.94, 28.76]}
  - name: UNetMamba
    overrides: [recipe=student_only, student=unetmamba]
    published: {udd6: [79.10, 14.75]}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {uavid: [68.84, 19.17], udd6: [80.11, 19.17]}
  - name: MEKD-UAVSeg
    published: {uavid: [69.17, 16.45], udd6: [80.68, 16.45]}
  - name: DINOv2 head (ours)
    overrides: [student=dinov2]
  - name: Foundation recipe (ours)
    overrides: [recipe=foundation]
