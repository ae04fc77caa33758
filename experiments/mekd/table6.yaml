title: "MEKD Table 6: component ablation"
datasets: [uavid, udd6]
note: The paper does not name what its last row adds; here it is the boundary loss.
rows:
  - name: Student alone
    overrides: [recipe=student_only]
    published: {uavid: [66.45, 77.82, 84.90], udd6: [77.50, 87.10, 87.20]}
  - name: + Transformer and Mamba experts
    overrides:
      - loss.distill.feature=0
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [67.12, 78.45, 85.35], udd6: [78.35, 87.65, 87.75]}
  - name: + Multi-scale feature distillation
    overrides:
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [67.68, 78.90, 85.62], udd6: [79.05, 88.10, 88.20]}
  - name: + Density and hard-region priors
    overrides: [loss.distill.routing=0, loss.distill.gates=false, loss.distill.boundary=0]
    published: {uavid: [68.15, 79.35, 85.90], udd6: [79.52, 88.42, 88.55]}
  - name: + Reliability routing
    overrides: [loss.distill.gates=false, loss.distill.boundary=0]
    published: {uavid: [68.54, 79.72, 86.15], udd6: [80.05, 88.68, 88.80]}
  - name: + Consistency and confidence gates
    overrides: [loss.distill.boundary=0]
    published: {uavid: [68.92, 80.08, 86.40], udd6: [80.40, 88.82, 88.98]}
  - name: MEKD-UAVSeg (full)
    published: {uavid: [69.17, 80.35, 86.62], udd6: [80.68, 88.95, 89.12]}
