"""A pipeline of albumentations transforms that moves all arrays of a crop together."""

import inspect
import pkgutil
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import albumentations
import cv2
import numpy as np

from uavseg.errors import UserError, wrap_config_errors
from uavseg.structures import IGNORE_INDEX

type Crop = dict[str, np.ndarray]
"""``image`` (H, W, 3) and ``labels`` (H, W) as uint8, and further maps (..., H / stride, W / stride)."""

_KEY = "augmentation.transforms"
# Pixel indices are transformed as a mask. They start above every fill_mask, which thus marks filled pixels.
_FIRST_PIXEL_INDEX = 256
_TRIAL_COUNT = 8


class CropTransform:
    """Applies albumentations transforms to a crop, as a function of a seed.

    Args:
        transforms: Instances of albumentations' classes, or of their subclasses.
        crop_size: The height and width of the input and the output, in pixels.
    """

    def __init__(self, transforms: Sequence[Any], crop_size: int) -> None:
        self.crop_size = crop_size
        self.pipeline = albumentations.Compose(
            list(transforms), additional_targets={"pixel_indices": "mask"}, strict=True
        )
        # OpenCV warps no int32. float32 is exact for crops of up to 4064×4064.
        pixel_indices = np.arange(crop_size**2, dtype=np.float32) + _FIRST_PIXEL_INDEX
        self.pixel_indices = pixel_indices.reshape(crop_size, crop_size)

    def __call__(self, crop: Crop, seed: int) -> Crop:
        """Transform a crop. Arrays with fewer than two dimensions are returned unchanged.

        Args:
            crop: The input, which is not modified.
            seed: Decides every random choice.

        Raises:
            UserError: The transforms changed the size or the type of the image or the labels.
        """
        self.pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        with _seed_global_generators(seed):
            result = self.pipeline(
                image=crop["image"].copy(),
                mask=crop["labels"].copy(),
                pixel_indices=self.pixel_indices.copy(),
            )
        transformed = {"image": result["image"], "labels": result["mask"]}
        for name, array in transformed.items():
            _check_output(name, array, crop[name])
        if not np.array_equal(result["pixel_indices"], self.pixel_indices):
            source_indices = result["pixel_indices"].astype(np.int32) - _FIRST_PIXEL_INDEX
            for name, array in crop.items():
                if name not in transformed and array.ndim >= 2:
                    transformed[name] = _resample_map(array, source_indices)
        return crop | {name: np.ascontiguousarray(array) for name, array in transformed.items()}

    def check_outputs(self) -> None:
        """Transform a few random crops, so that most errors are raised before training starts."""
        shape = (self.crop_size, self.crop_size)
        image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        for seed in range(_TRIAL_COUNT):
            self({"image": image, "labels": image[..., 0] % 2}, seed)


def instantiate_transforms(configs: Sequence[Any]) -> list[Any]:
    """Instantiate the entries of ``augmentation.transforms``. Pixels that they fill are ignored by default.

    Raises:
        UserError: An entry is not an albumentations transform, or its arguments are invalid.
    """
    transforms = []
    for index, config in enumerate(configs):
        with wrap_config_errors("transform", f"{_KEY}.{index}={config}"):
            transform = _instantiate_node(config)
        if not isinstance(transform, albumentations.BasicTransform | albumentations.BaseCompose):
            raise UserError(
                f"{_KEY}.{index}={config} is not an albumentations transform. Give a _target_ such as "
                "albumentations.GaussNoise, or your own subclass of ImageOnlyTransform or DualTransform."
            )
        transforms.append(transform)
    return transforms


def _instantiate_node(node: Any) -> Any:
    """Instantiate each ``_target_`` in nested plain values, innermost first."""
    if isinstance(node, list):
        return [_instantiate_node(item) for item in node]
    if not isinstance(node, dict):
        return node
    arguments = {key: _instantiate_node(value) for key, value in node.items() if key != "_target_"}
    if "_target_" not in node:
        return arguments
    constructor = pkgutil.resolve_name(node["_target_"])
    parameters = inspect.signature(constructor).parameters
    # albumentations only warns about an unknown argument.
    unknown_names = sorted(arguments.keys() - parameters.keys())
    if unknown_names and all(item.kind is not item.VAR_KEYWORD for item in parameters.values()):
        raise UserError(
            f"{node['_target_']} in {_KEY} has no argument '{unknown_names[0]}'. "
            f"Choose from: {', '.join(parameters)}."
        )
    interpolation = arguments.get("mask_interpolation")
    if interpolation not in (None, cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT):
        raise UserError(f"mask_interpolation={interpolation} in {_KEY} would blend class ids. Remove it.")
    # A default of None, as in CoarseDropout, keeps the labels.
    if "fill_mask" in parameters and parameters["fill_mask"].default is not None:
        arguments.setdefault("fill_mask", IGNORE_INDEX)
    return constructor(**arguments)


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed ``random`` and ``numpy.random`` for the block, as a user's own transform may draw from them."""
    python_state = random.getstate()
    bit_generator = np.random.get_bit_generator()
    random.seed(seed + 1)
    np.random.set_bit_generator(np.random.PCG64(seed + 1))
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_bit_generator(bit_generator)


def _check_output(name: str, actual: Any, expected: np.ndarray) -> None:
    if not isinstance(actual, np.ndarray) or actual.dtype != expected.dtype:
        raise UserError(
            f"{_KEY} returned the {name} as {getattr(actual, 'dtype', type(actual).__name__)}, not as a "
            "uint8 array. Remove transforms such as Normalize and ToTensorV2: training does both itself."
        )
    if actual.shape != expected.shape:
        size = len(expected)
        raise UserError(
            f"{_KEY} returned the {name} with shape {actual.shape}, but budget.crop={size} requires "
            f"{expected.shape}. End the list with a transform that restores it, such as "
            f"albumentations.Resize with height={size} and width={size}."
        )


def _resample_map(array: np.ndarray, source_indices: np.ndarray) -> np.ndarray:
    """Move the cells of a map as the pixels were moved.

    Args:
        array: (..., H / stride, W / stride).
        source_indices: (H, W), the flat index of each pixel's source. Negative for a filled pixel.

    Returns:
        An array like ``array``. A cell is the mean over its pixels that have a source, or 0 if none has.
    """
    cell_count = array.shape[-1]
    stride = len(source_indices) // cell_count
    has_source = source_indices >= 0
    planes = array.reshape(-1, cell_count, cell_count).repeat(stride, axis=1).repeat(stride, axis=2)
    planes = planes.reshape(len(planes), -1).take(source_indices, axis=1, mode="clip") * has_source
    if stride == 1:
        return planes.reshape(array.shape)

    def average_cells(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane.astype(np.float32), (cell_count, cell_count), interpolation=cv2.INTER_AREA)

    means = np.stack([average_cells(plane) for plane in planes]) / average_cells(has_source).clip(min=1e-6)
    return means.reshape(array.shape).astype(array.dtype)
