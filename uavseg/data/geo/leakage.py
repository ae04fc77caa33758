"""The check that an unlabeled map does not show the ground of a scored block."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import shapely

from uavseg.data.geo.grid import MapGrid
from uavseg.errors import UserError
from uavseg.io.raster import is_tiff
from uavseg.io.resolution import read_gsd

# A block is shrunk by this many pixels, so that a map that only borders it is accepted.
_BORDER_PIXELS = 1


def check_unscored_ground(unlabeled_paths: Iterable[Path], scored_paths: Sequence[Path]) -> None:
    """Refuse an unlabeled GeoTIFF that overlaps a val or test block. Image hashes cannot detect that.

    Args:
        unlabeled_paths: The files of ``dataset.unlabeled``.
        scored_paths: The GeoTIFFs of the val and test blocks.
    """
    maps = _read_located_grids(unlabeled_paths)
    if not maps:
        return
    blocks = shapely.STRtree(
        [grid.compute_footprint(-_BORDER_PIXELS) for grid in _read_located_grids(scored_paths)]
    )
    for grid in maps:
        if len(blocks.query(grid.compute_footprint(), predicate="intersects")):
            raise UserError(
                f"{grid.path} in dataset.unlabeled covers ground of the val or test split, so training on it "
                "would inflate the scores. Give maps of other ground, or adapt to the val split with "
                "dataset.unlabeled=val."
            )


def _read_located_grids(paths: Iterable[Path]) -> list[MapGrid]:
    return [MapGrid.from_file(path) for path in paths if is_tiff(path) and read_gsd(path) is not None]
