"""Integrity checks of whole clips and splits. ``DataIndex`` checks a single sample when it reads it."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from uavseg.data.box_file import BoxFile
from uavseg.data.clips import Clip
from uavseg.data.index import DataIndex, check_boxes
from uavseg.errors import UserError

logger = logging.getLogger(__name__)


def find_box_problems(clip: Clip, frame_sizes: np.ndarray, box_file: BoxFile | None) -> Iterator[str]:
    """Yield an error message for each frame of a clip that has a box outside the image.

    No image is decoded, so the check is fast after an edit of ``boxes.json``.

    Args:
        clip: A clip of N frames.
        frame_sizes: N×2, the width and height of each frame.
        box_file: The boxes of the data set, or None if it has none.
    """
    for frame_index, (width, height) in enumerate(frame_sizes.tolist()):
        boxes = clip.get_boxes(frame_index, box_file)
        # Building a sample is slow, so skip it if every box starts inside the image.
        if boxes and not all(0 <= x < width and 0 <= y < height for x, y, *_ in boxes):
            try:
                check_boxes(clip.get_sample(frame_index, boxes), (height, width))
            except UserError as error:
                yield str(error)


def raise_first_problem(problems: Sequence[str]) -> None:
    """Raise ``UserError`` with the first of the error messages and the number of others, if there are any."""
    if len(problems) > 1:
        raise UserError(f"{problems[0]} uavseg check lists {len(problems) - 1:,} more invalid frames.")
    if problems:
        raise UserError(problems[0])


def check_labeled_pixels(index: DataIndex, split: str, class_pixels: np.ndarray) -> None:
    """Reject a split in which every pixel is ignored.

    Args:
        index: The data set.
        split: The name of the split.
        class_pixels: (K,), the split's pixel count for each class.
    """
    if not class_pixels.any():
        raise UserError(
            f"Every pixel of the {split} masks in {index.root} is ignored, "
            f"as in {index.splits[split][0].mask}. Check the masks against the class table."
        )


def warn_about_absent_classes(index: DataIndex, class_pixels: np.ndarray) -> None:
    """Log a warning if a class occurs in no training mask, which suggests the wrong layout or class table.

    Args:
        index: The data set.
        class_pixels: (K,), the training split's pixel count for each class.
    """
    absent_names = [name for name, count in zip(index.classes.names, class_pixels, strict=True) if not count]
    if absent_names:
        logger.warning(
            f"no training mask in {index.root} contains {', '.join(absent_names)}. "
            f"Check that dataset={index.name} and its classes match this data."
        )
