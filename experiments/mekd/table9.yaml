title: "MEKD Table 9: training protocols"
datasets: [uavid, udd6]
components: [Warm-up, Expert KD, Frozen source]
rows:
  - name: Student alone
    overrides: [recipe=student_only]
    published: {uavid: [66.45, 77.82, 84.90], udd6: [77.50, 87.10, 87.20]}
  - name: Direct distillation
    overrides: [schedule=direct]
    components: [Expert KD]
    published: {uavid: [67.52, 78.85, 85.70], udd6: [79.20, 88.40, 88.45]}
  - name: Warm-up only
    overrides: [schedule=warmup_only]
    components: [Warm-up]
    published: {uavid: [66.85, 78.15, 85.15], udd6: [78.10, 87.55, 87.65]}
  - name: Warm-up + online distillation
    overrides: [schedule=online]
    components: [Warm-up, Expert KD]
    published: {uavid: [68.45, 79.60, 86.15], udd6: [80.05, 88.75, 88.85]}
  - name: Two-stage distillation
    overrides: [schedule=two_stage]
    components: [Warm-up, Expert KD, Frozen source]
    published: {uavid: [69.17, 80.35, 86.62], udd6: [80.68, 88.95, 89.12]}
