title: "MEKD Table 10: feature stability"
datasets: [uavid]
columns:
  - {name: Similarity, key: feature_similarity.mean, scale: 1, digits: 3}
  - {name: Similarity std., key: feature_similarity.std, scale: 1, digits: 3, lower_is_better: true}
  - {name: mIoU, key: val.miou}
note: >-
  Similarity is the cosine between the adapted student feature and the fused teacher feature at stride 32, on
  training crops. Its mean and deviation are taken over the epochs after the ramp.
rows:
  - name: Warm-up + online distillation
    overrides: [schedule=online]
    published: {uavid: [0.742, 0.031, 68.45]}
  - name: Two-stage distillation
    overrides: [schedule=two_stage]
    published: {uavid: [0.816, 0.018, 69.17]}
