"""The time of a prediction and of a training step for every network, relative to its operation count."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import torch
from hydra import compose
from omegaconf import OmegaConf

from benchmarks.report import BenchmarkTable
from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import StudentSettings
from uavseg.data.synthetic.aerial import CLASSES
from uavseg.ops.convolution import supports_winograd, use_winograd
from uavseg.profiling.efficiency import count_macs
from uavseg.profiling.timing import measure_durations
from uavseg.runs.composition import open_configs
from uavseg.runtime.architectures import build_network
from uavseg.runtime.metadata import ModelInfo
from uavseg.utils.console import show_progress
from uavseg.utils.device import (
    describe_hardware,
    disable_malloc_trim,
    format_dtype,
    select_device,
    select_fastest_dtype,
)


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table for the options of ``student`` that ``arguments`` name; by default, for all."""
    device = select_device()
    batch_size = 16 if device.type == "cuda" else 2
    image_size = 512 if device.type == "cuda" else 256
    images = torch.randn(batch_size, 3, image_size, image_size).to(device, memory_format=torch.channels_last)
    disable_malloc_trim()
    names = arguments or _list_student_names()
    yield BenchmarkTable(
        "networks",
        f"Networks alone, in {format_dtype(select_fastest_dtype(device))}",
        describe_hardware(device),
        [
            "Network",
            f"GMAC at {image_size}²",
            "Prediction (ms)",
            f"Step at batch {batch_size} (ms)",
            "Prediction (GMAC/s)",
            "Training (GMAC/s)",
        ],
        [_measure_network(name, images) for name in show_progress(names, "Timing")],
        "A step counts as three forward passes. A low rate marks an inefficient network.",
    )


def _list_student_names() -> list[str]:
    """Return the options of ``student``, except those that need a backbone or a ``_target_``."""
    names = {path.name.removesuffix(".yaml") for path in (files("uavseg.conf") / "student").iterdir()}
    return sorted(names - {"custom", "timm"})


def _build_untrained_student(name: str) -> Any:
    with open_configs():
        values: Any = OmegaConf.to_container(
            compose("config", ["dataset=synthetic", f"student={name}"]).student
        )
    settings = parse_settings(StudentSettings, values, "student")
    return build_network(ModelInfo(settings.architecture, settings.options, CLASSES, "synthetic"))


def _measure_network(name: str, images: torch.Tensor) -> list[str]:
    device = images.device
    dtype = select_fastest_dtype(device)
    network = _build_untrained_student(name)
    gmac = count_macs(network.eval(), images[:1].cpu().contiguous()) / 1e9
    network.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    uses_winograd = supports_winograd(network, device, dtype)  # As in training.

    def compute_loss(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32), use_winograd(uses_winograd):
            return network(batch).float().square().mean()

    def run_step() -> None:
        loss = compute_loss(images)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Synchronizes with the device.

    with torch.no_grad():
        prediction_seconds = min(measure_durations(lambda: compute_loss(images[:1]).item(), seconds=0.2))
    network.train()
    step_seconds = min(measure_durations(run_step, seconds=0.2, repeats=1))
    return [
        name,
        f"{gmac:.1f}",
        f"{1e3 * prediction_seconds:.0f}",
        f"{1e3 * step_seconds:.0f}",
        f"{gmac / prediction_seconds:.0f}",
        f"{3 * len(images) * gmac / step_seconds:.0f}",
    ]
