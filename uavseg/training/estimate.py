"""Estimating training time and peak memory by running one step of each kind on this machine."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
import torch

from uavseg.runs.run import Run
from uavseg.runtime.normalization import normalize_images
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task
from uavseg.training.memory import TensorMemoryTracker
from uavseg.training.task import Task
from uavseg.training.trainer import select_hardware
from uavseg.utils.console import show_progress
from uavseg.utils.device import get_device_model
from uavseg.utils.files import read_json, write_json
from uavseg.utils.hashing import hash_json

CACHE_FORMAT = 2
BUSY_CPU_PERCENT = 50
# Time on a CPU and memory are proportional to the pixel count, so a small batch gives the same estimate.
MAX_CPU_PROBE = {"batch": 2, "crop": 256}
# On a GPU, batches grow to the run's size unless their memory would exceed this fraction of the device's.
MAX_GPU_MEMORY_FRACTION = 0.8
# Prefixes of the settings that decide the cost of a step.
COST_KEYS = (
    "student.",
    "teacher",
    "expert.members",
    "expert.width",
    "loss.task",
    "loss.terms",
    "schedule.distill.teacher",
    "warmup",
)
# Memory that is not in tensors: the libraries in a CPU process, or the context and workspaces on a GPU.
CPU_BASE_BYTES = 1000 * 2**20
GPU_BASE_BYTES = 1000 * 2**20
# Allocators reserve more than the live tensors, because of fragmentation.
CPU_ALLOCATOR_OVERHEAD = 1.55
GPU_ALLOCATOR_OVERHEAD = 1.3
OPTIMIZER_MOMENT_COUNT = 2


@dataclass(frozen=True)
class StepCost:
    """The cost of the forward and backward pass of one batch.

    Attributes:
        seconds_per_pixel: The time, per pixel of the batch.
        weight_bytes: The weights and the optimizer's state.
        gradient_bytes: The gradients.
        training_bytes_per_pixel: The peak of the activations in training.
        inference_bytes_per_pixel: The peak of the activations in validation.
        logit_count: The number of channels that all validation heads return.
    """

    seconds_per_pixel: float
    weight_bytes: int
    gradient_bytes: int
    training_bytes_per_pixel: float
    inference_bytes_per_pixel: float
    logit_count: int


@dataclass(frozen=True)
class TrainingEstimate:
    """The resources that some stages need.

    Attributes:
        step_seconds: The time of one optimizer step, by stage key.
        peak_bytes: The highest memory use of a stage on one device. The ranks of a CPU share its memory.
        device_bytes: The memory of that device.
        device_model: The device that the estimate holds for.
    """

    step_seconds: dict[str, float]
    peak_bytes: float
    device_bytes: int
    device_model: str


def estimate_training(stages: Sequence[Run]) -> TrainingEstimate:
    """Estimate the time and the memory to train ``stages``. Measurements are cached in ``cache_dir``."""
    is_busy = max(psutil.cpu_percent(interval=0.2, percpu=True)) > BUSY_CPU_PERCENT
    step_seconds = {}
    peak_bytes = 0.0
    for stage in show_progress(stages, "Timing steps"):
        cost = _get_step_cost(stage, is_busy=is_busy)
        step_seconds[stage.key] = _compute_step_seconds(stage, cost)
        peak_bytes = max(peak_bytes, _compute_peak_bytes(stage, cost))
    device, _ = select_hardware(stages[0].config)
    return TrainingEstimate(step_seconds, peak_bytes, _get_device_bytes(device), get_device_model(device))


def read_peak_bytes(stage: Run) -> float | None:
    """Return a stage's peak memory if :func:`estimate_training` has measured it. This uses no device."""
    for is_busy in (False, True):
        cache_file = _get_cache_file(stage, is_busy=is_busy)
        if cache_file.exists():
            return _compute_peak_bytes(stage, _read_step_cost(cache_file))
    return None


def _compute_step_seconds(stage: Run, cost: StepCost) -> float:
    config = stage.config
    device, _ = select_hardware(config)
    # The processes on one CPU share its cores.
    device_count = config.trainer.num_nodes if device.type == "cpu" else config.trainer.world_size
    pixel_count = config.trainer.accumulate_grad_batches * config.budget.batch * config.budget.crop**2
    return cost.seconds_per_pixel * pixel_count / device_count


def _compute_peak_bytes(stage: Run, cost: StepCost) -> float:
    config = stage.config
    device, _ = select_hardware(config)
    batch_pixels = config.budget.batch // config.trainer.world_size * config.budget.crop**2
    training_bytes = cost.training_bytes_per_pixel * batch_pixels

    labels = stage.prepare_data().splits["val"][0].labels
    frame_shape = [min(size, config.budget.validation_side or size) for size in labels.shape]
    tile_shape = {
        "whole": frame_shape,
        "stretched": [config.evaluation.tile] * 2,
    }.get(config.evaluation.feed, [min(size, config.evaluation.tile) for size in frame_shape])
    logit_bytes = cost.logit_count * math.prod(frame_shape) * torch.float32.itemsize
    validation_bytes = cost.inference_bytes_per_pixel * math.prod(tile_shape) + logit_bytes

    tensor_bytes = cost.weight_bytes + cost.gradient_bytes + max(training_bytes, validation_bytes)
    if device.type == "cpu":
        return config.trainer.devices * (CPU_BASE_BYTES + CPU_ALLOCATOR_OVERHEAD * tensor_bytes)
    return GPU_BASE_BYTES + GPU_ALLOCATOR_OVERHEAD * tensor_bytes


def _get_device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def _get_step_cost(stage: Run, *, is_busy: bool) -> StepCost:
    """Other work can slow a step twentyfold, so costs on a busy machine are cached separately."""
    if stage.teacher is not None and not stage.teacher.model_file.exists() and "unlabeled" in stage.settings:
        # Its pseudo-labels do not exist yet. A forward pass is a third of a step; allow the student as much.
        teacher_cost = _get_step_cost(stage.teacher, is_busy=is_busy)
        return replace(teacher_cost, seconds_per_pixel=teacher_cost.seconds_per_pixel * 2 / 3)
    cache_file = _get_cache_file(stage, is_busy=is_busy)
    if not cache_file.exists():
        device, _ = select_hardware(stage.config)
        small_size, size = _get_probe_sizes(stage)
        cost = _measure_step(stage, small_size)
        fits_device = _compute_peak_bytes(stage, cost) < MAX_GPU_MEMORY_FRACTION * _get_device_bytes(device)
        if size != small_size and fits_device:
            cost = _measure_step(stage, size)
        write_json(cache_file, {"format": CACHE_FORMAT, "cost": asdict(cost)})
    return _read_step_cost(cache_file)


def _get_probe_sizes(stage: Run) -> tuple[dict[str, int], dict[str, int]]:
    """Return the ``batch`` and ``crop`` of the first measurement, and those of the final one."""
    config = stage.config
    device, _ = select_hardware(config)
    size = {"batch": max(2, config.budget.batch // config.trainer.world_size), "crop": config.budget.crop}
    small_size = {key: min(value, MAX_CPU_PROBE[key]) for key, value in size.items()}
    return small_size, small_size if device.type == "cpu" else size


def _get_cache_file(stage: Run, *, is_busy: bool) -> Path:
    device, dtype = select_hardware(stage.config)
    _, size = _get_probe_sizes(stage)
    cost_settings = {key: value for key, value in stage.settings.items() if key.startswith(COST_KEYS)}
    thread_count = torch.get_num_threads() if device.type == "cpu" else None
    hardware = (get_device_model(device), str(dtype), thread_count, is_busy)
    key = hash_json(CACHE_FORMAT, cost_settings, len(stage.dataset.index.classes.names), size, hardware)
    return stage.config.cache_dir / "step-times" / f"{key[:16]}.json"


def _read_step_cost(cache_file: Path) -> StepCost:
    return StepCost(**read_json(cache_file, CACHE_FORMAT)["cost"])


def _build_probe_task(stage: Run, size: dict[str, int]) -> Task:
    """Build a stage's task for one process and another batch size. An untrained teacher is random."""
    config = stage.config
    config = replace(
        config,
        budget=replace(config.budget, batch=size["batch"], crop=size["crop"]),
        trainer=replace(config.trainer, devices=1, num_nodes=1),
    )
    if stage.teacher is not None and not stage.teacher.model_file.exists():
        config = replace(config, untrained_teacher=stage.teacher.config)
    return build_task(stage, stage.prepare_data(), config=config)


def _measure_step(stage: Run, size: dict[str, int]) -> StepCost:
    device, dtype = select_hardware(stage.config)
    with TensorMemoryTracker() as weight_memory:
        task = _build_probe_task(stage, size)
    weight_bytes = weight_memory.live_bytes  # Includes a teacher, which is not a submodule.
    task.to(device, memory_format=torch.channels_last)
    task.on_fit_start()  # Moves the teacher.
    (batch,) = build_train_loader(task, range(1))
    batch = {name: values.to(device) for name, values in batch.items()}
    is_reduced = dtype != torch.float32
    autocast = torch.autocast(device.type, dtype if is_reduced else None, enabled=is_reduced)

    def run_step() -> float:
        start_time = time.perf_counter()
        with autocast:
            loss = task.compute_terms(batch).compute_total()
        loss.backward()
        loss.item()  # Waits for the device.
        return time.perf_counter() - start_time

    seconds = min(run_step() for _ in range(2 if device.type == "cpu" else 5))
    with TensorMemoryTracker() as training_memory:  # The gradients exist by now, so they are not counted.
        run_step()
    _, network = task.eval().get_validation_heads()
    with torch.no_grad(), autocast, TensorMemoryTracker() as inference_memory:
        logits = network(normalize_images(batch["image"], task.info))

    pixel_count = batch["labels"].numel()
    gradient_bytes = sum(parameter.nbytes for parameter in task.parameters() if parameter.grad is not None)
    return StepCost(
        seconds_per_pixel=seconds / pixel_count,
        weight_bytes=weight_bytes + OPTIMIZER_MOMENT_COUNT * gradient_bytes,
        gradient_bytes=gradient_bytes,
        training_bytes_per_pixel=training_memory.peak_bytes / pixel_count,
        inference_bytes_per_pixel=inference_memory.peak_bytes / pixel_count,
        logit_count=logits.shape[1],
    )
