title: "MEKD Table 3: distillation strategies"
datasets: [uavid, udd6]
note: >-
  The paper names no teacher; here the five distillers learn from the DC-Swin of Tables 1 and 2.
  The last row is not the paper's: it has a pretrained student, and its own augmentation, rate and full budget.
rows:
  - name: Student alone
    overrides: [recipe=student_only]
    published: {uavid: [66.45, 77.82, 84.90], udd6: [77.50, 87.10, 87.20]}
  - name: Vanilla KD
    overrides: [loss=kd, "teacher=['student=dcswin','recipe=student_only']"]
    published: {uavid: [67.15, 78.40, 85.35], udd6: [78.30, 87.65, 87.75]}
  - name: CWD
    overrides: [loss=cwd, "teacher=['student=dcswin','recipe=student_only']"]
    published: {uavid: [67.68, 78.95, 85.70], udd6: [78.90, 88.05, 88.25]}
  - name: CIRKD
    overrides: [loss=cirkd, "teacher=['student=dcswin','recipe=student_only']"]
    published: {uavid: [67.42, 78.70, 85.55], udd6: [78.65, 87.85, 88.00]}
  - name: BPKD
    overrides: [loss=bpkd, "teacher=['student=dcswin','recipe=student_only']"]
    published: {uavid: [68.35, 79.50, 86.05], udd6: [79.85, 88.50, 88.65]}
  - name: BRD (reconstruction)
    overrides: [loss=brd, "teacher=['student=dcswin','recipe=student_only']"]
    published: {uavid: [68.05, 79.25, 85.90], udd6: [79.50, 88.30, 88.45]}
  - name: MEKD-UAVSeg
    published: {uavid: [69.17, 80.35, 86.62], udd6: [80.68, 88.95, 89.12]}
  - name: Foundation recipe (ours)
    overrides: [recipe=foundation]
