# MEKD-UAVSeg. Settings below loss.distill act only after the warm-up, so runs that differ only there share it.
defaults:
  - supervised
  - mekd_schema
  - _self_

name: mekd
task: mekd.module.MEKDTask

experts:
  semantic: 1.0  # Weight of the Transformer expert's loss (λ_t of Eq. 42)
  spatial: 1.0  # Weight of the spatial expert's loss (λ_m of Eq. 42)
  density: 0.1  # Weight of the density loss (λ_den of Eq. 24)
  prototype: 0.05  # Weight of the prototype loss (λ_proto of Eq. 13)
  prototype_momentum: 0.99  # Momentum of the prototype update (η of Eq. 11)
  prototype_min_pixels: 100  # Label pixels that a class needs for a prototype update (n_min of Eq. 11)
  prototype_temperature: 0.2  # Temperature of the prototype loss (τ of Eq. 12)

priors:
  dilation: 5  # Dilation of the boundary in Eq. 18, in pixels
  entropy_windows: [5, 9, 17]  # Window sizes of the complexity map in Eq. 20, in cells of 4 pixels
  clip_quantile: 0.99  # Quantile that normalizes the prior maps (q of Norm_q)
  clip_floor: 0.1  # Minimum divisor of Norm_q

distill:
  logit: 1.0  # Weight of the logit loss (λ_logit of Eq. 43)
  feature: 0.5  # Weight of the multi-scale feature loss (λ_ms of Eq. 43)
  boundary: 0.2  # Weight of the boundary loss (λ_bd of Eq. 43)
  routing: 0.05  # Weight of the routing loss (λ_r of Eq. 43). At 0 there is no router, and experts have equal weights
  temperature: 4.0  # Temperature of the logit loss (T of Eq. 36)
  routing_temperature: 1.0  # Temperature of the routing target (τ_α of Eq. 40)
  hard_regions: true  # Weight pixels by the hard-region map (M_uav of Eq. 25)
  hard_region_emphasis: 0.5  # Strength of that weighting (β of Eq. 36)
  gates: true  # Apply the consistency and confidence gates (g of Eq. 35)
  consistency_temperature: 0.2  # Temperature of the consistency gate (τ_c)
  confidence_temperature: 0.2  # Temperature of the confidence gate (τ_r)
  threshold_quantile: 0.1  # Quantile that sets the gate thresholds (Eq. 33)
  threshold_momentum: 0.95  # Momentum of the gate thresholds (m of Eq. 33)
  # Standardize the input of the adapters of Eq. 37, and initialize them to zero. By default, for a pretrained student
  normalize_adapters: ${all:${.feature},${any:${student.pretrained},${student.init}}}
