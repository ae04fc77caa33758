"""The figures of ``uavseg check`` that show which blocks of each map belong to which split."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from uavseg.data.geo.block import MapBlock
from uavseg.data.index import DataIndex, Sample
from uavseg.errors import UserError
from uavseg.runtime.drawing import overlay_mask
from uavseg.structures import IGNORE_INDEX
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.html import embed_image, render_template

SPLIT_COLORS = {"train": (0, 114, 178), "val": (230, 159, 0), "test": (204, 121, 167)}
UNUSED_COLOR = (225, 225, 225)
FIGURE_SIZE = 800
MAX_MAP_COUNT = 12


def render_map_section(index: DataIndex) -> str:
    """Return the HTML of the page's section on maps, which is empty for a data set of another layout."""
    if not index.has_map_blocks:
        return ""
    blocks_by_map: dict[Path, list[tuple[str, Sample, MapBlock]]] = defaultdict(list)
    for split, samples in index.splits.items():
        for sample in samples:
            if isinstance(sample.label_source, MapBlock):
                blocks_by_map[sample.label_source.map_path].append((split, sample, sample.label_source))
    paths = sorted(blocks_by_map)
    shown_paths = [paths[map_index] for map_index in sample_evenly(len(paths), MAX_MAP_COUNT)]
    return render_template(
        "uavseg.reports",
        "map_blocks",
        figures={
            str(path.relative_to(index.root)): [
                embed_image(figure, "jpeg") for figure in draw_map_blocks(index, blocks_by_map[path])
            ]
            for path in shown_paths
        },
        map_count=len(paths),
        gsd=index.gsd,
        split_colors={split: SPLIT_COLORS[split] for split in index.splits},
        class_colors=dict(zip(index.classes.names, index.classes.colors, strict=True)),
    )


def draw_map_blocks(index: DataIndex, blocks: list[tuple[str, Sample, MapBlock]]) -> list[np.ndarray]:
    """Draw the labeled part of one map twice: colored by split, and colored by class.

    Args:
        index: The data set.
        blocks: The split, the sample and the label source of each of the map's blocks.

    Returns:
        Two H×W×3 uint8 RGB images, with ``FIGURE_SIZE`` pixels on the longer edge. Ignored pixels, such as
        those of the gap, keep the map's colors.
    """
    # N×2×2: for each block, the start and stop of its rows and of its columns.
    spans = np.array([[(span.start, span.stop) for span in block.window] for _, _, block in blocks])
    spans -= spans.min(axis=(0, 2), keepdims=True)
    spans = (spans * (FIGURE_SIZE / spans.max())).round().astype(int)
    height, width = np.maximum(spans.max(axis=(0, 2)), 1)
    split_figure = np.full((height, width, 3), UNUSED_COLOR, np.uint8)
    class_figure = split_figure.copy()

    def draw_block(block_index: int) -> None:
        split, sample, _ = blocks[block_index]
        (top, bottom), (left, right) = spans[block_index].tolist()
        if top == bottom or left == right:
            return
        try:
            image, labels = index.read_sample(sample)
        except UserError:
            return  # The page lists it as a problem.
        size = (right - left, bottom - top)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        class_figure[top:bottom, left:right] = overlay_mask(image, labels, index.classes)
        color = SPLIT_COLORS[split]
        is_labeled = labels != IGNORE_INDEX
        image[is_labeled] = 0.4 * image[is_labeled] + np.multiply(0.6, color)
        cv2.rectangle(image, (0, 0, *size), color)
        split_figure[top:bottom, left:right] = image

    list(show_progress(map_threads(draw_block, range(len(blocks))), "Drawing blocks", len(blocks)))
    return [split_figure, class_figure]
