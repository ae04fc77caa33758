title: "MEKD Table 7: expert configurations"
datasets: [uavid, udd6]
note: The experts teach by logits and features alone, as in the third row of Table 6.
rows:
  - name: Student alone
    overrides: [recipe=student_only]
    published: {uavid: [66.45, 77.82, 84.90], udd6: [77.50, 87.10, 87.20]}
  - name: Single Transformer
    overrides:
      - expert=transformer
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [66.98, 78.30, 85.25], udd6: [78.10, 87.50, 87.60]}
  - name: Single Mamba
    overrides:
      - expert=mamba
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [66.85, 78.15, 85.10], udd6: [78.25, 87.62, 87.70]}
  - name: Two Transformers
    overrides:
      - expert=twin_transformer
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [67.45, 78.75, 85.55], udd6: [78.60, 87.95, 87.95]}
  - name: Two Mambas
    overrides:
      - expert=twin_mamba
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [67.30, 78.60, 85.40], udd6: [78.75, 88.05, 88.10]}
  - name: Transformer + Mamba
    overrides:
      - expert=transformer_mamba
      - expert.density=false
      - loss.distill.hard_regions=false
      - loss.distill.routing=0
      - loss.distill.gates=false
      - loss.distill.boundary=0
    published: {uavid: [67.82, 79.05, 85.80], udd6: [79.15, 88.35, 88.40]}
