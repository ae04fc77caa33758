"""Packs views into SAM2's inputs, and maps the predicted logits back to masks in the frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import cv2
import numpy as np

from uavseg.labeling.geometry import crop_with_padding

if TYPE_CHECKING:
    from uavseg.labeling.prompts import PromptView

_MOSAIC_FILL_LEVEL = 127
_STABILITY_OFFSET = 1.0
"""SAM's stability score is the ratio of the mask areas at this logit threshold and at its negative."""
_FULL_BOX_FRACTION = 0.85


class MaskPredictor(Protocol):
    """The interface of :class:`uavseg.labeling.sam.SamPredictor`."""

    input_size: int

    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> Iterable[tuple[np.ndarray, float]]:
        """Yield the mask logits and the predicted IoU of each box.

        Args:
            image: A square RGB image of the input size.
            boxes: (N, 4) corners in pixels of ``image``.
        """
        ...


@dataclass(frozen=True)
class BoxMask:
    """The mask of one annotated box.

    Attributes:
        box: (4,) integer x0, y0, x1, y1 in the frame.
        mask: A boolean array of the size of the box.
        uncertainty: From 0 to 1. It ranks masks for review, and is not a probability.
        warning: The reason for a high uncertainty, or an empty string.
    """

    box: np.ndarray
    mask: np.ndarray
    uncertainty: float
    warning: str


class CellPlacement(NamedTuple):
    """The top-left corner of a view's cell in a mosaic."""

    view_index: int
    x: int
    y: int


def segment_views(predictor: MaskPredictor, views: Sequence[PromptView]) -> list[list[BoxMask]]:
    """Segment all boxes with the fewest encoder passes that fit the cells.

    Args:
        predictor: The model.
        views: Views of any number of frames.

    Returns:
        For each view, the mask of each of its boxes.
    """
    input_size = predictor.input_size
    masks: list[list[BoxMask]] = [[] for _ in views]
    for placements in pack_cells([len(view.cell) for view in views], input_size):
        mosaic = np.full((input_size, input_size, 3), _MOSAIC_FILL_LEVEL, np.uint8)
        prompts = []
        prompt_cells = []
        for view_index, x, y in placements:
            view = views[view_index]
            cell_size = len(view.cell)
            mosaic[y : y + cell_size, x : x + cell_size] = view.cell
            scale = cell_size / (view.window[2:] - view.window[:2])
            points = (view.prompts.reshape(-1, 2) - view.window[:2]) * scale + (x, y)
            prompts.append(points.reshape(-1, 4))
            cell_window = np.array([x, y, x + cell_size, y + cell_size])
            prompt_cells += [(view_index, box_index, cell_window) for box_index in range(len(view.boxes))]
        predictions = predictor(mosaic, np.vstack(prompts))
        for (view_index, box_index, cell_window), (logits, iou) in zip(
            prompt_cells, predictions, strict=True
        ):
            cell_logits = crop_with_padding(logits, cell_window * len(logits) // input_size)
            masks[view_index].append(_extract_mask(views[view_index], box_index, cell_logits, iou))
    return masks


def pack_cells(cell_sizes: Sequence[int], mosaic_size: int) -> Iterator[list[CellPlacement]]:
    """Pack square cells into square mosaics by buddy allocation.

    The largest cells are placed first, each in the smallest free square, so only the last mosaic has gaps.

    Args:
        cell_sizes: The edge length of each cell: ``mosaic_size`` divided by a power of two.
        mosaic_size: The edge length of a mosaic.

    Yields:
        The placements of one mosaic.
    """
    placements: list[CellPlacement] = []
    free_squares = [(0, 0, mosaic_size)]
    for index in sorted(range(len(cell_sizes)), key=lambda index: -cell_sizes[index]):
        if not free_squares:
            yield placements
            placements = []
            free_squares = [(0, 0, mosaic_size)]
        x, y, size = free_squares.pop()
        while size > cell_sizes[index]:
            size //= 2
            free_squares += [(x + size, y + size, size), (x, y + size, size), (x + size, y, size)]
        placements.append(CellPlacement(index, x, y))
    if placements:
        yield placements


def merge_masks(box_masks: Iterable[BoxMask], shape: tuple[int, ...]) -> np.ndarray:
    """Return the (H, W) uint8 union of a frame's masks, with 1 for drone and 0 for background.

    Args:
        box_masks: The masks of the frame's boxes.
        shape: The shape of the frame, starting with H and W.
    """
    mask = np.zeros(shape[:2], np.uint8)
    for box_mask in box_masks:
        x0, y0, x1, y1 = box_mask.box
        mask[y0:y1, x0:x1] |= box_mask.mask
    return mask


def _extract_mask(view: PromptView, box_index: int, cell_logits: np.ndarray, predicted_iou: float) -> BoxMask:
    """Threshold the logits inside a box. As in the paper, everything outside the box is background."""
    box = view.boxes[box_index]
    logits = _resample_to_box(cell_logits, view.window, box)
    mask = logits > 0
    if not mask.any():
        x0, y0, x1, y1 = view.prompts[box_index] - np.tile(box[:2], 2)
        mask[y0:y1, x0:x1] = True
        return BoxMask(box, mask, 1.0, "SAM2 found nothing, so the prompt was filled")
    stability = np.count_nonzero(logits > _STABILITY_OFFSET) / np.count_nonzero(logits > -_STABILITY_OFFSET)
    if mask.mean() > _FULL_BOX_FRACTION:
        return BoxMask(box, mask, 1 - predicted_iou * stability / 2, "fills its box")
    return BoxMask(box, mask, 1 - predicted_iou * stability, "")


def _resample_to_box(cell_logits: np.ndarray, window: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Interpolate the logits at each frame pixel of ``box``. Pixels outside ``window`` get −inf."""
    scale = len(cell_logits) / (window[2:] - window[:2])
    offset = (box[:2] + 0.5 - window[:2]) * scale - 0.5
    box_to_cell = np.column_stack([np.diag(scale), offset])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    box_size = (box[2:] - box[:2]).tolist()
    logits = cv2.warpAffine(cell_logits, box_to_cell, box_size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    xs = np.arange(box[0], box[2])
    ys = np.arange(box[1], box[3])
    logits[(ys < window[1]) | (ys >= window[3])] = -np.inf
    logits[:, (xs < window[0]) | (xs >= window[2])] = -np.inf
    return logits
