"""Tiling, blending and decoding on a PyTorch device, so that a frame is transferred once in each direction.

The results are those of :mod:`uavseg.runtime.tiling` and ``upsample_argmax``, within rounding.
"""

from collections.abc import Iterator
from itertools import batched, chain, product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.tiling import TileGrid, compute_batch_size

_MAX_UPSAMPLED_VALUES = 2**26


def compute_device_logits(engine: TorchEngine, image: np.ndarray, info: ModelInfo) -> Tensor:
    """Upload an image, and run the network on its tiles, without waiting for the device.

    Args:
        engine: The network.
        image: H×W×3 uint8 RGB.
        info: The test-time augmentation, and the tiling settings with ``feed="tiled"``.

    Returns:
        C×h×w float32 blended logits on the device, which cover the padded image.
    """
    grid = TileGrid(image.shape[:2], info)
    frame = _pad_frame(_upload_array(image, engine.device), grid.size)
    tiles = [frame[grid.get_tile_window(origin)] for origin in product(*grid.starts)]
    tile_logits = _run_tiles(engine, tiles, flip=info.tta == "flip")
    first_logits = next(tile_logits)
    channel_count, height, width = first_logits.shape
    stride = grid.infer_stride(first_logits.shape)
    weights = [_upload_array(grid.compute_weights(axis, stride), engine.device) for axis in (0, 1)]
    blended = first_logits.new_zeros(channel_count, *(length // stride for length in grid.size))
    for logits, (top, left), (row_weights, column_weights) in zip(
        chain([first_logits], tile_logits), product(*grid.starts), product(*weights), strict=True
    ):
        destination = blended.narrow(1, top // stride, height).narrow(2, left // stride, width)
        destination.addcmul_(logits, torch.outer(row_weights, column_weights))
    return blended


def decode_device_mask(logits: Tensor, stride: int, size: tuple[int, ...]) -> Tensor:
    """Compute the argmax of bilinearly upsampled logits, in chunks of rows that bound the memory.

    Args:
        logits: C×h×w float32.
        stride: The upsampling factor.
        size: The height and width of the image before padding.

    Returns:
        H×W uint8 class ids on the same device.
    """
    channel_count, height, width = logits.shape
    row_count = max(1, _MAX_UPSAMPLED_VALUES // (channel_count * width * stride**2))
    chunks = []
    for top in range(0, height, row_count):
        # The first and last pixel rows of a chunk also depend on the adjacent row of logits.
        margin = min(top, 1)
        rows = logits[None, :, top - margin : top + row_count + 1]
        upsampled = functional.interpolate(rows, scale_factor=stride, mode="bilinear", align_corners=False)
        chunks.append(upsampled[0, :, margin * stride : (margin + row_count) * stride].argmax(0).byte())
    return torch.cat(chunks)[: size[0], : size[1]].contiguous()


def _upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    values = torch.from_numpy(np.require(array.ravel(), requirements="W"))
    # CUDA stages pageable memory before the call returns, so the array can be freed at once.
    return values.to(device, non_blocking=True).view(array.shape)


def _pad_frame(frame: Tensor, size: tuple[int, ...]) -> Tensor:
    """Pad the bottom and right by reflection. ``functional.pad`` refuses a padding longer than the frame."""
    for axis, padded_length in enumerate(size):
        if padded_length > frame.shape[axis]:
            period = max(1, 2 * (frame.shape[axis] - 1))
            phases = torch.arange(padded_length, device=frame.device) % period
            frame = frame.index_select(axis, torch.minimum(phases, period - phases))
    return frame


def _run_tiles(engine: TorchEngine, tiles: list[Tensor], *, flip: bool) -> Iterator[Tensor]:
    """Yield each tile's C×h×w logits. The next batch may overwrite them."""
    for batch in batched(tiles, compute_batch_size(engine, tiles[0].shape), strict=False):
        images = torch.stack(batch)
        logits = engine.run_network(images)
        if flip:
            # The division copies the logits before the second pass can overwrite them.
            logits = logits / 2 + engine.run_network(images.flip(2)).flip(3) / 2
        yield from logits
