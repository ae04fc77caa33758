"""The gap between splits: scored pixels keep a distance from the blocks that a model was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from uavseg.data.geo.grid import MapGrid, create_box
from uavseg.structures import Window

type Ring = tuple[tuple[float, float], ...]


@dataclass(frozen=True, eq=False)
class BlockLocation:
    """Where a block lies on the ground.

    Attributes:
        grid: The grid of its map.
        reference: The grid of the first map of its site. Only blocks of one site can be near each other.
        window: Its rows and columns in ``grid``.
    """

    grid: MapGrid
    reference: MapGrid
    window: Window

    def compute_footprint(self, margin: float = 0) -> shapely.Polygon:
        """Return the block's polygon in the pixels of ``reference``, with ``margin`` added on each side."""
        convert_points = partial(self.grid.convert_to_grid, other=self.reference)
        return shapely.transform(create_box(self.window, margin), convert_points)


def find_gap_polygons(
    locations: Sequence[BlockLocation], other_locations: Sequence[BlockLocation], gap: int
) -> list[tuple[Ring, ...]]:
    """Find the parts of blocks that are closer than ``gap`` to the blocks of another split, in any map.

    Args:
        locations: The blocks of a split.
        other_locations: The blocks to keep a distance from.
        gap: The distance in pixels, along either axis.

    Returns:
        For each of ``locations``, the rings that cover those parts, in the block's own pixel coordinates.
    """
    footprints_by_site: dict[MapGrid, list[shapely.Polygon]] = {}
    for location in other_locations:
        footprints_by_site.setdefault(location.reference, []).append(location.compute_footprint(gap))
    trees = {site: shapely.STRtree(footprints) for site, footprints in footprints_by_site.items()}

    def find_rings(location: BlockLocation) -> tuple[Ring, ...]:
        tree = trees.get(location.reference)
        if tree is None:
            return ()
        neighbors = tree.geometries[tree.query(location.compute_footprint(-0.5), "intersects")]
        rows, columns = location.window
        points = location.reference.convert_to_grid(shapely.get_coordinates(neighbors), location.grid)
        rings = np.reshape(points - (columns.start, rows.start), (-1, 5, 2))
        return tuple(tuple(map(tuple, ring)) for ring in rings.tolist())

    return list(map(find_rings, locations))
