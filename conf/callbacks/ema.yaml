# Validate and save an exponential moving average of the weights.

ema:
  _target_: uavseg.training.callbacks.ema.ExponentialMovingAverage  # Callback class. Further keys are its arguments
  decay: 0.999  # Final decay. After n steps it is at most (1 + n) / (10 + n)
