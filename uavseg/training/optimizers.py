"""Building the optimizer and the learning-rate scheduler that the settings name."""

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import torch
from hydra.utils import get_object
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from uavseg.config.schemas import Config, Decay
from uavseg.errors import UserError, wrap_config_errors

if TYPE_CHECKING:
    from uavseg.training.task import Task

# The selective scan's A and D, which Mamba exempts from weight decay.
UNDECAYED_PARAMETERS = ("A_log", "D")
BACKBONE_NAMES = ("encoder", "backbone")


class TaskScheduler(LRScheduler):
    """Sets each parameter group to ``task.get_learning_rate()``, scaled by the group's own initial rate.

    It has no state: the rate is a function of ``task.step`` and of the validations.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, task: Task) -> None:
        self.task = task
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """Return the rates of the next step."""
        base_rate = self.task.config.schedule.learning_rate
        return [initial_rate / base_rate * self.task.get_learning_rate() for initial_rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        """Return nothing, as the task holds the state."""
        return {}


def compute_learning_rate(step: int, config: Config) -> float:
    """Return the rate after a linear ramp and one decay over the whole run, regardless of its stages.

    Args:
        step: The index of the step, from 0.
        config: Provides ``schedule``, ``scheduler`` and ``budget.steps``.
    """
    peak_rate = config.schedule.learning_rate
    ramp_steps = round(config.schedule.learning_rate_ramp * config.budget.steps)
    if step < ramp_steps:
        return peak_rate * (step + 1) / ramp_steps
    decay_steps = max(1, config.budget.steps - ramp_steps)
    match config.decay:
        case Decay.cosine:
            return peak_rate * (1 + math.cos(math.pi * (step - ramp_steps) / decay_steps)) / 2
        case Decay.poly:
            return peak_rate * max(0, 1 - (step - ramp_steps) / decay_steps) ** (config.scheduler.power or 1)
        case _:
            return peak_rate


def build_optimizer(
    task: nn.Module, student: nn.Module, config: Config, *, clips_gradients: bool
) -> torch.optim.Optimizer:
    """Build the optimizer, without weight decay on biases and normalization layers.

    Args:
        task: All of its parameters that require gradients are trained.
        student: Its encoder gets ``optimizer.backbone_lr_scale`` times the learning rate.
        config: Provides ``optimizer`` and ``schedule``.
        clips_gradients: Lightning cannot clip the gradients of a fused optimizer in mixed precision.
    """
    settings = config.optimizer
    learning_rate = config.schedule.learning_rate
    backbone_parameters = (
        set() if settings.backbone_lr_scale == 1 else _find_backbone_parameters(student, config)
    )
    groups = []
    for is_backbone, is_decayed in product((False, True), (True, False)):
        parameters = [
            parameter
            for name, parameter in task.named_parameters()
            if parameter.requires_grad
            and (parameter in backbone_parameters) == is_backbone
            and _is_decayed(name, parameter) == is_decayed
        ]
        if parameters:
            groups.append(
                {
                    "params": parameters,
                    "lr": learning_rate * settings.backbone_lr_scale if is_backbone else learning_rate,
                    "weight_decay": config.schedule.weight_decay if is_decayed else 0.0,
                }
            )
    with wrap_config_errors("optimizer", "optimizer.*"):
        optimizer_class = get_object(settings._target_)
        is_fused = optimizer_class in (torch.optim.AdamW, torch.optim.Adam) and not clips_gradients
        defaults = {"fused": True} if is_fused else {}
        return optimizer_class(groups, lr=learning_rate, **defaults | settings.options)


def build_scheduler(optimizer: torch.optim.Optimizer, task: Task) -> Any:
    """Return Lightning's configuration of the scheduler.

    Args:
        optimizer: The optimizer whose rates it sets.
        task: Its ``scheduler._target_`` is stepped after each optimizer step; or, if it is a
            ``ReduceLROnPlateau``, after each validation with ``val/miou``.
    """
    settings = task.config.scheduler
    if settings._target_ is None:
        return {"scheduler": TaskScheduler(optimizer, task), "interval": "step"}
    with wrap_config_errors("scheduler", "scheduler.*"):
        scheduler_class = get_object(settings._target_)
        if isinstance(scheduler_class, type) and issubclass(scheduler_class, ReduceLROnPlateau):
            arguments: dict[str, Any] = {"mode": "max", **settings.arguments}
            scheduler = scheduler_class(optimizer, **arguments)
            return {"scheduler": scheduler, "monitor": "val/miou"}
        return {"scheduler": scheduler_class(optimizer, **settings.arguments), "interval": "step"}


def _is_decayed(name: str, parameter: nn.Parameter) -> bool:
    return parameter.ndim > 1 and name.rpartition(".")[2] not in UNDECAYED_PARAMETERS


def _find_backbone_parameters(student: nn.Module, config: Config) -> set[nn.Parameter]:
    for name, module in student.named_modules():
        if name.rpartition(".")[2] in BACKBONE_NAMES:
            parameters = {parameter for parameter in module.parameters() if parameter.requires_grad}
            if parameters:
                return parameters
    raise UserError(
        f"optimizer.backbone_lr_scale={config.optimizer.backbone_lr_scale} has no effect, because "
        f"student={config.student.name} has no trainable module named encoder or backbone. Set it to 1."
    )
