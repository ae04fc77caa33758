"""The baseline for training speed: ``uavseg train`` with each of its optimizations disabled."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import albumentations
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import AdamW

from benchmarks.scan import run_loop_scan
from mekd.scan import ScanInputs
from mekd.scan.convolution import apply_conv1d
from mekd.targets import Targets
from uavseg.data.index import DataIndex
from uavseg.data.small_objects import compute_small_object_mask
from uavseg.runtime.normalization import normalize_images
from uavseg.structures import IGNORE_INDEX


class UncachedCropDataset(torch.utils.data.Dataset[dict[str, np.ndarray]]):
    """For each crop, decodes a file, resizes the whole image, and finds the crop's small objects.

    Args:
        index: The dataset, whose train split is used.
        crop_size: The height and width of a crop, in pixels.
        small_area: The area in pixels below which an object is small. 0 skips the search.
    """

    def __init__(self, index: DataIndex, crop_size: int, small_area: float) -> None:
        self._index = index
        self._small_area = small_area
        self._transform = albumentations.Compose(
            [
                albumentations.RandomScale((-0.5, 1.0), p=1),
                albumentations.RandomCrop(crop_size, crop_size, pad_if_needed=True, fill_mask=IGNORE_INDEX),
                albumentations.HorizontalFlip(),
                albumentations.ColorJitter(0.25, 0.25, 0.25, 0, p=1),
            ],
            seed=0,
        )

    def __getitem__(self, crop_index: int) -> dict[str, np.ndarray]:
        samples = self._index.splits["train"]
        image, labels = self._index.read_sample(samples[crop_index % len(samples)])
        crop = self._transform(image=image, mask=labels)
        if self._small_area:
            small_object_mask = compute_small_object_mask(crop["mask"], self._small_area)
        else:
            small_object_mask = np.zeros_like(crop["mask"])
        return {"image": crop["image"], "labels": crop["mask"], "small": small_object_mask}


@contextmanager
def use_baseline_recipe(index: DataIndex) -> Iterator[None]:
    """Train with the default memory format and allocator, unfused AdamW, PyTorch's kernels and no cache.

    Args:
        index: The run's dataset, from whose files the crops are decoded.
    """

    def get_uncached_dataset(task: Any) -> UncachedCropDataset:
        needs_priors = getattr(task, "panel", None) is not None
        small_area = task.data.small_area if needs_priors else 0
        return UncachedCropDataset(index, task.config.budget.crop, small_area)

    replacements = {
        "torch.channels_last": torch.contiguous_format,
        "torch.optim.AdamW": lambda *groups, **options: AdamW(*groups, **options | {"fused": None}),
        "uavseg.training.fit.disable_malloc_trim": lambda: None,
        "uavseg.training.task.normalize_images": lambda *arguments: normalize_images(*arguments).contiguous(),
        "uavseg.training.task.Task.get_train_dataset": get_uncached_dataset,
        "mekd.experts.mamba.scan_groups": _run_scans,
        "mekd.experts.mamba.convolve_causally": _run_causal_convolutions,
        "mekd.priors.compute_boundary_band": _compute_sobel_band,
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        yield


def _run_scans(inputs: ScanInputs) -> tuple[Tensor, None]:
    outputs = []
    tensors = [tensor for tensor in inputs if tensor is not None]  # The mixers always have a gate.
    for u, delta, A, B, C, D, z, bias in zip(*tensors, strict=True):
        output = run_loop_scan(u.float(), F.softplus(delta.float() + bias), A, B.float(), C.float())
        outputs.append((output + u * D) * F.silu(z))
    return torch.stack(outputs), None


def _run_causal_convolutions(*tensors: Tensor) -> Tensor:
    return torch.stack([apply_conv1d(*group) for group in zip(*tensors, strict=True)])


def _compute_sobel_band(targets: Targets, dilation: int) -> Tensor:
    class_count = len(targets.class_weights)
    one_hot = F.one_hot(targets.class_indices[:, 0], class_count).permute(0, 3, 1, 2).float()
    sobel_x = one_hot.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    kernels = torch.stack([sobel_x, sobel_x.T]).repeat(class_count, 1, 1)[:, None]
    gradients = F.conv2d(F.pad(one_hot, (1,) * 4, mode="replicate"), kernels, groups=class_count)
    edges = gradients.abs().amax(1, keepdim=True)
    return F.max_pool2d(edges, dilation, 1, dilation // 2) > 0
