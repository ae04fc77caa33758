title: Affinity distillation on top of MEKD
reference: MEKD
overrides:
  - student=custom
  - student._target_=examples.network.build_student
  - student.pretrained=${budget.downloads}
rows:
  - name: Student alone
    overrides: [recipe=student_only]
  - name: MEKD
  - name: MEKD + affinity, weight 1
    overrides:
      - &term "+loss.terms.affinity={_target_: examples.affinity.AffinityLoss, after_warmup: true}"
      - +loss.terms.affinity.weight=1
  - name: MEKD + affinity, weight 10
    overrides: [*term, +loss.terms.affinity.weight=10]
