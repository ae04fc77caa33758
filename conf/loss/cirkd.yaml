# Cross-image relational knowledge distillation.
defaults:
  - distiller
  - cirkd_schema@distiller
  - _self_

name: cirkd
distiller:
  _target_: mekd.distillers.cirkd.CIRKD
  logit_weight: 1.0  # Weight of the vanilla KD term
  batch_weight: 1.0  # Weight of the relations between images of the batch
  pixel_weight: 0.1  # Weight of the relations to queued pixels
  region_weight: 0.1  # Weight of the relations to queued class means
  temperature: 1.0
  similarity_temperature: 0.1
  stride: 8  # Stride to which features are pooled. 16 makes the batch term 16 times cheaper than 8
  group: 2  # Images are paired within groups of this size, as on each of the authors' GPUs
  positions: 8192  # Random positions per batch that are compared with the queues
  pixel_queue: 20000  # Length of the pixel queue, per class
  pixels_written: 16  # Pixels enqueued per image and class
  pixels_drawn: 4096  # Pixels sampled from the queues per step, over all classes
  region_queue: 2000  # Length of the queue of class means, per class
  regions_drawn: 1024  # Class means sampled from the queues per step, over all classes
