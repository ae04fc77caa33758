# The schedule's own decay: cosine, or constant under schedule=plateau without schedule.cosine.

name: auto  # Decay after the ramp: auto, cosine, poly or constant
_target_: null  # PyTorch scheduler class that replaces the ramp and the decay. Further keys are its arguments
