# AdamW. schedule.learning_rate and schedule.weight_decay apply to every optimizer.

_target_: torch.optim.AdamW  # Optimizer class. Further keys of this group are its arguments
backbone_lr_scale: 1.0  # Factor on the learning rate of the student's encoder
