"""Types shared by all layers: classes, boxes and windows."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from uavseg.errors import UserError

IGNORE_INDEX = 255
"""The label of pixels that are excluded from losses and metrics."""
MAX_CLASSES = 254
BACKGROUND_NAMES = ("background", "_background_", "bg")
DRONE_CLASS_NAME = "drone"

Color = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""
Box = list[float]
"""A detection: x, y, width and height in whole pixels, and a score from 0 to 1."""
Boxes = Sequence[Sequence[float]]
"""The x, y, width and height of each box, in pixels from the top left corner."""
Window = tuple[slice, ...]
"""The row and column slices of an image region, each with an explicit start and stop."""


class TaskType(StrEnum):
    """What a model predicts.

    Attributes:
        SEGMENTATION: A class for each pixel, from one logit for each class.
        DETECTION: Drones against the background, from one logit and a threshold.
    """

    SEGMENTATION = "segmentation"
    DETECTION = "detection"


def compute_box_center(box: Sequence[float]) -> tuple[float, float]:
    """Return the x and y of the center of (x, y, width, height, ...)."""
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def get_box_window(box: Sequence[float], margin: int = 0) -> Window:
    """Return the rows and columns of a box, clipped at the top and left edges of the image.

    Args:
        box: (x, y, width, height, ...).
        margin: The number of pixels to add on each side.
    """
    x, y, width, height = map(int, box[:4])
    rows = slice(max(y - margin, 0), max(y + height + margin, 0))
    return rows, slice(max(x - margin, 0), max(x + width + margin, 0))


def sanitize_class_name(name: str) -> str:
    """Collapse whitespace and control characters, which a terminal would interpret, to single spaces."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", name).strip()


def normalize_class_name(name: str) -> str:
    """Return a comparison key that ignores case, whitespace, Unicode form and a trailing period."""
    return unicodedata.normalize("NFKC", sanitize_class_name(name)).casefold().removesuffix(".")


@dataclass(frozen=True)
class Classes:
    """The classes of a dataset or a model, in the order of their ids.

    Attributes:
        names: At most ``MAX_CLASSES`` names.
        colors: The display color of each class.
        unscored: Classes that are trained but excluded from mIoU and mF1, as UDD6's "other".
        small: The classes of small-object mIoU (Table 5 of MEKD-UAVSeg).
        rare: The classes of rare-class mIoU (Table 5).
    """

    names: tuple[str, ...]
    colors: tuple[Color, ...]
    unscored: tuple[str, ...] = ()
    small: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise UserError(f"There are {len(self.names):,} classes. The limit is {MAX_CLASSES}.")
        for key in ("unscored", "small", "rare"):
            for name in getattr(self, key):
                if name not in self.names:
                    raise UserError(
                        f"dataset.{key} names '{name}', which is not a class. "
                        f"Choose from: {', '.join(self.names)}."
                    )

    @property
    def starts_with_background(self) -> bool:
        """Whether class 0 has one of the ``BACKGROUND_NAMES``."""
        return normalize_class_name(self.names[0]) in BACKGROUND_NAMES

    def __len__(self) -> int:
        return len(self.names)


DRONE_CLASSES = Classes(("background", "drone"), ((0, 0, 0), (255, 64, 64)))
