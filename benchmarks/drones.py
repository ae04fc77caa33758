"""ThinDyUNet's training step against a float32 baseline, and indexing a very large dataset.

With ``--full-index``, all of the paper's 605,045 samples are written, which takes minutes.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_call
from thindyunet.losses import compute_dice_loss
from thindyunet.networks.thindyunet import ThinDyUNet
from uavseg.data.fingerprint import MTIME_RESOLUTION_SECONDS, compute_fingerprint
from uavseg.data.preparation import prepare_dataset
from uavseg.ops.convolution import supports_winograd, use_winograd
from uavseg.runs.composition import open_dataset
from uavseg.utils.device import (
    describe_hardware,
    disable_malloc_trim,
    format_dtype,
    select_device,
    select_fastest_dtype,
)

TARGET_SPEEDUP = 2.5
PAPER_SPLIT_SIZES = {"train": 304_677, "val": 126_360, "test": 174_008}
CLIP_FRAME_COUNT = 950


def run_baseline_forward(network: ThinDyUNet, images: Tensor) -> Tensor:
    """Compute ThinDyUNet's logits as its equations state: one mixed kernel per image, and no fused layers.

    Args:
        network: Provides the weights.
        images: (N, 3, H, W).
    """
    features = images
    skip_features: list[Tensor] = []
    for block in network.encoder:
        convolution, norm, activation = cast(Any, block)
        if skip_features:
            features = F.max_pool2d(features, 2)
        batch_size = len(features)
        kernels = torch.einsum(
            "nk,koihw->noihw", convolution.compute_attention(features), convolution.get_candidate_kernels()
        )
        output = F.conv2d(features.flatten(0, 1)[None], kernels.flatten(0, 1), padding=1, groups=batch_size)
        features = activation(norm(output.view(batch_size, -1, *features.shape[2:])))
        skip_features.append(features)
    for stage, skip in zip(network.decoder, skip_features[-2::-1], strict=True):
        upsampled = F.interpolate(features, scale_factor=2, mode="bilinear", align_corners=True)
        features = torch.cat([upsampled, skip], 1)
        for layer in stage.children():
            if isinstance(layer, nn.Conv2d):
                features = F.conv2d(features, layer.weight, layer.bias, padding=layer.padding)
            else:
                features = layer(features)
    return network.head.classifier(network.head.spatial(features))


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the tables of indexing and of training."""
    parser = argparse.ArgumentParser(prog="drones", description=__doc__)
    parser.add_argument("--full-index", action="store_true", help="write all samples instead of 5%%")
    options = parser.parse_args(arguments)
    yield _measure_indexing(1 if options.full_index else 0.05)
    yield _measure_training()


def _time_training_step(
    batch_size: int, image_size: int, device: torch.device, *, is_baseline: bool
) -> float:
    """Return the shortest time, after the first step, of forward, Dice loss, backward and AdamW."""
    torch.manual_seed(0)
    memory_format = torch.contiguous_format if is_baseline else torch.channels_last
    dtype = torch.float32 if is_baseline else select_fastest_dtype(device)
    uses_autocast = dtype != torch.float32
    network = ThinDyUNet(1).to(device, memory_format=memory_format)  # type: ignore[call-overload]
    forward: Callable[[Tensor], Tensor] = partial(run_baseline_forward, network) if is_baseline else network
    uses_winograd = not is_baseline and supports_winograd(network, device, dtype)  # As in training.
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=None if is_baseline else True)
    images = torch.rand(batch_size, 3, image_size, image_size, device=device)
    images = images.contiguous(memory_format=memory_format)
    labels = (images[:, 0] > 0.99).byte()

    def run_step() -> None:
        with (
            torch.autocast(device.type, dtype if uses_autocast else None, enabled=uses_autocast),
            use_winograd(uses_winograd),
        ):
            loss = compute_dice_loss(forward(images)[:, 0], labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # Synchronizes with the device.

    run_step()
    return min(time_call(run_step) for _ in range(2 if device.type == "cpu" else 9))


def _measure_training() -> BenchmarkTable:
    device = select_device()
    batch_shapes = [(8, 128), (2, 512)] if device.type == "cpu" else [(8, 512)]
    baseline_times = [_time_training_step(*shape, device, is_baseline=True) for shape in batch_shapes]
    # These two settings affect the whole process, so the baselines are timed first.
    disable_malloc_trim()
    torch.backends.cudnn.benchmark = True
    rows = []
    for (batch_size, image_size), baseline_seconds in zip(batch_shapes, baseline_times, strict=True):
        uavseg_seconds = _time_training_step(batch_size, image_size, device, is_baseline=False)
        rows.append(
            [
                f"{batch_size} × {image_size}²",
                f"{1e3 * baseline_seconds:.0f}",
                f"{1e3 * uavseg_seconds:.0f}",
                f"{baseline_seconds / uavseg_seconds:.2f}×",
                f"{TARGET_SPEEDUP}×",
            ]
        )
    precision = format_dtype(select_fastest_dtype(device))
    columns = ["Batch", "Baseline, float32 (ms)", f"uavseg, {precision} (ms)", "Speedup", "Target"]
    return BenchmarkTable(
        "drones_training", "ThinDyUNet training step", describe_hardware(device), columns, rows
    )


def _write_dataset(root: Path, fraction: float) -> int:
    """Write ``fraction`` of the paper's samples as 8×8 frames in clips of its length. Return their number."""
    sample_counts = {split: round(fraction * size) for split, size in PAPER_SPLIT_SIZES.items()}
    for gray_level, (split, sample_count) in enumerate(sample_counts.items(), start=1):
        buffer = io.BytesIO()
        Image.fromarray(gray_level * np.eye(8, dtype=np.uint8)).save(buffer, "png")
        for clip_start in range(0, sample_count, CLIP_FRAME_COUNT):
            for subdirectory, suffix in (("input", ".png"), ("labels", "_mask.png")):
                directory = root / subdirectory / split / str(clip_start) / "infrared"
                directory.mkdir(parents=True)
                for frame_index in range(min(CLIP_FRAME_COUNT, sample_count - clip_start)):
                    (directory / f"{frame_index:06d}{suffix}").write_bytes(buffer.getvalue())
    time.sleep(MTIME_RESOLUTION_SECONDS)  # The hashes of more recently modified files are not cached.
    return sum(sample_counts.values())


def _measure_indexing(fraction: float) -> BenchmarkTable:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory, "data")
        cache_directory = Path(temporary_directory, "cache")
        sample_count = _write_dataset(root, fraction)

        def index_dataset() -> None:
            index = open_dataset("drones", root)
            compute_fingerprint(index, cache_directory)
            prepare_dataset(index, cache_directory)

        uncached_seconds = time_call(index_dataset)
        cached_seconds = time_call(index_dataset)
        cache_bytes = sum(path.stat().st_size for path in cache_directory.rglob("*") if path.is_file())
    cells = {
        "Samples": str(sample_count),
        "Uncached (s)": f"{uncached_seconds:.1f}",
        "Cached (s)": f"{cached_seconds:.1f}",
        "Cached, scaled to 605,045 (s)": f"{cached_seconds / fraction:.1f}",
        "Target": "seconds",
        "Cache (MB)": f"{cache_bytes / 1e6:.1f}",
    }
    return BenchmarkTable(
        "drones_indexing",
        "Listing, hashing and checking a dataset of 8×8 frames",
        describe_hardware(torch.device("cpu")),
        list(cells),
        [list(cells.values())],
    )
