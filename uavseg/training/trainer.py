"""Building the Lightning trainer that the ``trainer`` and ``callbacks`` groups describe."""

from collections.abc import Sequence

import pytorch_lightning as pl
import torch
from hydra.utils import instantiate
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler
from pytorch_lightning.strategies import DDPStrategy

from uavseg.config.schemas import Config, Precision, ProfilerName
from uavseg.errors import UserError, wrap_config_errors
from uavseg.runs.run import Run
from uavseg.training.datamodule import list_validation_steps
from uavseg.training.task import PRECISION_NAMES, Task
from uavseg.utils.device import select_device, select_fastest_dtype

PROFILERS: dict[ProfilerName, type[Profiler]] = {
    ProfilerName.simple: SimpleProfiler,
    ProfilerName.advanced: AdvancedProfiler,
    ProfilerName.pytorch: PyTorchProfiler,
}


def select_hardware(config: Config) -> tuple[torch.device, torch.dtype]:
    """Return the first device of a run on this machine, and its precision."""
    settings = config.trainer
    device = select_device(settings.device)
    if device.type != "cpu" and (device.index or 0) + settings.devices > torch.accelerator.device_count():
        raise UserError(f"trainer.devices={settings.devices} is more than this machine has. Lower it.")
    if settings.precision is Precision.auto:
        return device, select_fastest_dtype(device)
    return device, getattr(torch, settings.precision.value)


def build_callbacks(config: Config) -> list[pl.Callback]:
    """Instantiate the ``callbacks`` group, in the order of the names."""
    callbacks = []
    for name, callback_config in sorted(config.callbacks.items()):
        with wrap_config_errors("callback", f"callbacks.{name}.*"):
            callback = instantiate(callback_config, _convert_="all")
        if not isinstance(callback, pl.Callback):
            raise UserError(
                f"callbacks.{name} is a {type(callback).__name__}, not a pytorch_lightning.Callback. "
                f"Give its class as callbacks.{name}._target_."
            )
        callbacks.append(callback)
    return callbacks


def build_trainer(
    task: Task, run: Run, callbacks: Sequence[pl.Callback], loggers: Sequence[Logger]
) -> pl.Trainer:
    """Build a trainer whose epochs end at the stage's validations.

    Args:
        task: The task that it will train.
        run: The stage, whose directory is the trainer's root directory.
        callbacks: All callbacks.
        loggers: The loggers of this process.
    """
    settings = run.config.trainer
    device, dtype = select_hardware(run.config)
    devices: int | list[int] = settings.devices
    if device.index is not None:
        devices = list(range(device.index, device.index + settings.devices))
    profiler = None
    if settings.profiler is not None:
        profiler = PROFILERS[settings.profiler](dirpath=run.directory, filename="profile")
    return pl.Trainer(
        accelerator=device.type,
        devices=devices,
        num_nodes=settings.num_nodes,
        # The job launcher has one process on each node, so Lightning must not read ranks from Slurm.
        plugins=[LightningEnvironment()],
        strategy=DDPStrategy(find_unused_parameters=True) if settings.world_size > 1 else "auto",
        precision=PRECISION_NAMES[dtype],  # type: ignore[arg-type]
        benchmark=device.type == "cuda",
        gradient_clip_val=settings.gradient_clip_val,
        accumulate_grad_batches=settings.accumulate_grad_batches,
        max_epochs=len(list_validation_steps(task)),
        max_steps=task.last_step,
        min_steps=task.last_step if task.warmup else None,
        callbacks=list(callbacks),
        logger=list(loggers) or False,
        log_every_n_steps=settings.log_every,
        profiler=profiler,
        default_root_dir=run.directory,
        num_sanity_val_steps=0,
        inference_mode=False,
        use_distributed_sampler=False,
        enable_progress_bar=any(isinstance(callback, pl.callbacks.ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )


def has_user_callbacks(trainer: pl.Trainer) -> bool:
    """Return whether a trainer has callbacks besides those of uavseg."""
    modules = {type(callback).__module__ for callback in trainer.callbacks}  # type: ignore[attr-defined]
    return any(not module.startswith("uavseg.training.callbacks.") for module in modules)
