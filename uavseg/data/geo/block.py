"""The labels of a block of a map, which is one sample of ``dataset=geo``."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from uavseg.io.masks import read_mask
from uavseg.structures import IGNORE_INDEX, MAX_CLASSES, Window

UNLABELED = MAX_CLASSES
"""The stored id of a pixel that has data but no label. It is neither a class id nor ``IGNORE_INDEX``."""


@dataclass(frozen=True)
class MapBlock:
    """A ``LabelSource`` that reads a block's rasterized labels from the cache.

    Attributes:
        map_path: The orthomosaic.
        window: The block's rows and columns at the data set's resolution.
        label_path: A PNG of ids that are specific to the map.
        class_id_table: 256 bytes, the data set's class id for each stored id.
        digest: A hash of the result of :meth:`read_labels`.
        gap_polygons: The rings of the areas that are too close to another split, in the block's pixels.
    """

    map_path: Path
    window: Window
    label_path: Path
    class_id_table: bytes
    digest: str
    gap_polygons: tuple[tuple[tuple[float, float], ...], ...] = ()

    def compute_digest(self, cache_dir: Path) -> str:
        """Return ``digest``."""
        return self.digest

    def read_labels(self) -> np.ndarray:
        """Return H×W uint8 class ids, with ``IGNORE_INDEX`` in the gap."""
        labels = cv2.LUT(read_mask(self.label_path).values, np.frombuffer(self.class_id_table, np.uint8))
        if self.gap_polygons:
            from rasterio.features import rasterize

            shapes = [{"type": "Polygon", "coordinates": [ring]} for ring in self.gap_polygons]
            rasterize(shapes, out=labels, default_value=IGNORE_INDEX)
        return labels
