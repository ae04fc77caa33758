"""The ground resolution of a data set, which a model stores so that it can resample other maps."""

import logging
import statistics

from uavseg.data.index import DataIndex
from uavseg.io.resolution import read_gsd
from uavseg.runtime.resampling import GSD_TOLERANCE

logger = logging.getLogger(__name__)


def find_dataset_gsd(index: DataIndex) -> float | None:
    """Return the meters per pixel of the training images.

    Returns:
        The layout's own value, or the median of GeoTIFF tiles. None if an image has no georeference, or if
        one differs from the median by more than ``GSD_TOLERANCE``.
    """
    if index.has_map_blocks:
        return index.gsd
    gsds = []
    for sample in index.get_split("train"):
        gsd = read_gsd(sample.image)
        if gsd is None:
            return None
        gsds.append(gsd)
    median = statistics.median_high(gsds)
    if max(max(gsds) / median, median / min(gsds)) <= GSD_TOLERANCE:
        return median
    logger.info(
        f"The train images of {index.root} have from {min(gsds):.3g} to {max(gsds):.3g} m per pixel, so the "
        "model stores no ground resolution and predicts each map at its own."
    )
    return None
