"""The review page, which shows the most uncertain masks next to their images."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.io.raster import read_image
from uavseg.labeling.geometry import crop_with_padding, get_centered_window, round_boxes_outward
from uavseg.labeling.records import FrameRecord, LabelSettings, SplitCounts
from uavseg.utils.html import embed_image, render_template

_MAX_ENTRIES = 200
_THUMBNAIL_SIZE = 160
_BOX_COLOR = (0, 200, 255)
_MASK_COLOR = (255, 40, 40)


@dataclass(frozen=True)
class _ReviewEntry:
    record: FrameRecord
    uncertainty: float
    warning: str
    thumbnail_uri: str


def render_review_page(
    directory: Path,
    records: Sequence[FrameRecord],
    settings: LabelSettings,
    split_counts: dict[str, SplitCounts],
    messages: Sequence[str],
) -> str:
    """Render the HTML page with the 200 most uncertain masks.

    Args:
        directory: The output directory, from which the images and masks are read.
        records: All labeled frames.
        settings: The settings of the run.
        split_counts: The size of each split.
        messages: Sentences to show above the masks. An unreadable image or mask adds one.
    """
    boxes = [(record, index) for record in records for index in range(len(record.boxes))]
    entries = []
    read_errors = []
    for record, index in heapq.nlargest(_MAX_ENTRIES, boxes, key=lambda box: box[0].uncertainties[box[1]]):
        try:
            image = read_image(directory / record.image_path)
            mask = read_image(directory / record.mask_path)
        except UserError as error:
            read_errors.append(str(error))
            continue
        thumbnail_uri = embed_image(_draw_thumbnail(image, mask, np.array(record.boxes[index])), "png")
        entries.append(
            _ReviewEntry(record, record.uncertainties[index], record.warnings[index], thumbnail_uri)
        )
    return render_template(
        "uavseg.labeling",
        "review",
        title="Model-labelled masks",
        entries=entries,
        box_count=len(boxes),
        split_counts=split_counts,
        messages=[*messages, *read_errors],
        settings=settings,
    )


def _draw_thumbnail(image: np.ndarray, mask: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the surroundings of an x, y, width, height box, and a copy with the box and mask contours."""
    corners = round_boxes_outward(np.concatenate([box[:2], box[:2] + box[2:]]))
    window_size = round(1.5 * box[2:].max()) + 8
    window = get_centered_window(corners, window_size)
    image_crop = _crop_thumbnail(image, window)
    mask_crop = _crop_thumbnail(mask, window)
    overlay = image_crop.copy()
    top_left, bottom_right = ((corners.reshape(2, 2) - window[:2]) * _THUMBNAIL_SIZE // window_size).tolist()
    cv2.rectangle(overlay, top_left, bottom_right, _BOX_COLOR)
    contours, _ = cv2.findContours(mask_crop.max(axis=2), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    cv2.drawContours(overlay, contours, -1, _MASK_COLOR)
    return np.hstack([image_crop, overlay])


def _crop_thumbnail(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    crop = crop_with_padding(image, window, cv2.BORDER_CONSTANT)
    return cv2.resize(crop, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_NEAREST_EXACT)
