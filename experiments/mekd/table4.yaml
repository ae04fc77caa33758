title: "MEKD Table 4: accuracy and efficiency"
datasets: [uavid]
reference: MEKD-UAVSeg
note: >-
  The paper's speeds are an RTX 3090's, at an input size that it does not give, and its "GFLOPs" are set
  beside our multiply-accumulates.
  Our parameter counts leave out the heads that serve training only; the published ones include them.
  The rows marked as ours are not the paper's, and have their own augmentation, rate and full budget.
efficiency_side: 1024
columns:
  - {name: mIoU, key: val.miou}
  - {name: mF1, key: val.mf1}
  - {name: FPS, key: efficiency.fps, scale: 1}
  - {name: GMAC, key: efficiency.macs, scale: 1.0e-9, digits: 1, lower_is_better: true}
  - {name: Latency (ms), key: efficiency.latency_ms, scale: 1, digits: 1, lower_is_better: true}
  - {name: Parameters (M), key: efficiency.parameters, scale: 1.0e-6, lower_is_better: true}
rows:
  - name: ABCNet
    overrides: [recipe=student_only, student=abcnet]
    published: {uavid: [66.40, 78.13, 102.2, 62.9, 9.8, 13.74]}
  - name: BANet
    overrides: [recipe=student_only, student=banet]
    published: {uavid: [66.00, 77.86, 37.3, 107.2, 26.8, 12.76]}
  - name: MANet
    overrides: [recipe=student_only, student=manet]
    published: {uavid: [66.66, 78.50, 75.6, 51.7, 13.2, 35.86]}
  - name: DC-Swin
    overrides: [recipe=student_only, student=dcswin]
    published: {uavid: [67.70, 79.01, 23.5, 170.3, 42.6, 45.63]}
  - name: UNetFormer
    overrides: [recipe=student_only, student=unetformer]
    published: {uavid: [57.18, 70.42, 115.6, 46.9, 8.7, 11.72]}
  - name: CM-UNet
    overrides: [recipe=student_only, student=cmunet]
    published: {uavid: [59.45, 72.24, 47.7, 83.8, 21.0, 13.88]}
  - name: RS3Mamba
    overrides: [recipe=student_only, student=rs3mamba]
    published: {uavid: [68.15, 79.51, 17.7, 226.0, 56.5, 43.32]}
  - name: PMamba
    overrides: [recipe=student_only, student=pyramidmamba]
    published: {uavid: [66.79, 78.43, 49.9, 80.2, 20.0, 28.76]}
  - name: UAV-FAENet (approximation)
    overrides: [recipe=student_only, student=uav_faenet]
    published: {uavid: [68.84, 79.97, 52.0, 76.9, 19.2, 19.17]}
  - name: MEKD-UAVSeg
    published: {uavid: [69.17, 80.35, 68.5, 58.4, 14.6, 16.45]}
  - name: DINOv2 head (ours)
    overrides: [student=dinov2]
  - name: Foundation recipe (ours)
    overrides: [recipe=foundation]
