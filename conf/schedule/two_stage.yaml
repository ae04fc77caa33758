# Section 3.6 of the MEKD paper: a warm-up, then frozen experts. Fractions are the paper's epochs out of 300.
defaults:
  - single_stage
  - mekd_schema
  - _self_

warmup: ${ratio:80,300}
prototype_start: ${ratio:20,300}  # Fraction of the run before the prototype loss starts (e_proto of Eq. 13)
prototype_sample: ${ratio:1,300}  # Fraction of the run whose crops initialize the prototypes (Eq. 10)

distill:
  teacher: frozen  # State of the experts after the warm-up: frozen, online or dropped
  # Fraction of the run, after the warm-up, over which the logit, feature and boundary weights rise
  ramp: ${ratio:10,300}
  # Fraction of the run, after the warm-up, before the uncertainty prior starts (e_act of Eq. 27)
  uncertainty_delay: ${ratio:10,300}
