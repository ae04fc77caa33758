title: "MEKD with a pretrained student"
datasets: [uavid]
note: >-
  Not from the paper. The first three rows with experts share a warm-up. In the last two, a frozen DINOv2 is the
  Transformer expert, and its head is trained in the warm-up.
overrides: [student=mobilenetv3_narrow]
rows:
  - name: Student alone
    overrides: [recipe=student_only]
  - name: MEKD-UAVSeg
    overrides: [loss.distill.normalize_adapters=true]  # The default, unless budget=smoke leaves the student untrained
  - name: Random adapters
    overrides: [loss.distill.normalize_adapters=false]
  - name: No feature loss
    overrides: [loss.distill.feature=0]
  - name: Pretrained expert, logit loss alone (ours)
    overrides:
      - expert=pretrained
      - loss.distill.feature=0
      - loss.distill.boundary=0
      - loss.distill.routing=0
      - loss.distill.hard_regions=false
      - loss.distill.gates=false
  - name: Pretrained expert and Mamba, routed and gated (ours)
    overrides: [expert=pretrained_mamba]
