# A run of student=dinov2, trained first, replaces the experts. See for_expert/mekd_dinov2.yaml.
defaults:
  - none
