"""Building the samples of a data set of maps: blocks, their classes, their splits and the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from uavseg.config.schemas import DatasetSettings
from uavseg.data.class_table import ClassTable
from uavseg.data.geo.block import MapBlock
from uavseg.data.geo.classes import build_class_id_table, build_classes
from uavseg.data.geo.extraction import BlockCache, ExtractedMap, StoredBlock, hash_array
from uavseg.data.geo.files import MapFiles
from uavseg.data.geo.gaps import BlockLocation, find_gap_polygons
from uavseg.data.geo.grid import MapGrid, find_site_references, resample_grids
from uavseg.data.geo.options import GeoOptions
from uavseg.data.geo.partition import partition_cells
from uavseg.data.index import Sample
from uavseg.errors import UserError
from uavseg.structures import Classes
from uavseg.utils.arrays import count_labels
from uavseg.utils.hashing import hash_json

BLOCK_SIZES = (1024, 512, 256, 128)
"""Without ``dataset.block_size``, the first of these that gives ``MIN_CELL_COUNT`` labeled cells is used."""
MIN_CELL_COUNT = 8
VAL_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class _Block:
    """A labeled block before it has a split.

    Attributes:
        sample: Its sample, without a gap.
        labels: The sample's label source.
        location: Where it lies.
        cell: The name of its square on the ground. Blocks of overlapping maps share it, and so a split.
        directory_split: The split of its map's directory, if the data set has split directories.
        pixel_counts: 2×K, each class's pixels in the block, and in its part that no gap can remove.
    """

    sample: Sample
    labels: MapBlock
    location: BlockLocation
    cell: str
    directory_split: str | None
    pixel_counts: np.ndarray


@dataclass(frozen=True, eq=False)
class _BlockSet:
    """The labeled blocks of all maps at one block size, with their classes and the notes on their files."""

    block_size: int
    classes: Classes
    blocks: list[_Block]
    notes: list[str]

    @property
    def cell_count(self) -> int:
        return len({block.cell for block in self.blocks})


class MapIndexer:
    """Divides maps into blocks, and those into splits. Constructing it reads any map that is not cached.

    Args:
        maps: The maps and their label files.
        options: The settings of the layout.
        class_table: The data set's ``classes.csv``, if it has one.
        settings: The source of ``folds``, ``fold`` and ``allow_overlap``.
        cache_dir: The root directory of the cache.

    Attributes:
        gsd: The meters per pixel of the blocks, or None if no map has a known resolution.
        classes: The classes of all maps.
        splits: The samples of each split.
        notes: Messages for the user.
        overlaps: A sentence for each split that shares ground with another by ``dataset.allow_overlap``.
    """

    def __init__(
        self,
        maps: Sequence[MapFiles],
        options: GeoOptions,
        class_table: ClassTable | None,
        settings: DatasetSettings,
        cache_dir: Path,
    ) -> None:
        self._maps = maps
        self._options = options
        self._class_table = class_table
        self._settings = settings
        self._cache = BlockCache(cache_dir, options, class_table)
        self._grids, self.gsd = resample_grids(
            [MapGrid.from_file(files.image_path) for files in maps], options.gsd
        )
        directory_splits = {files.split for files in maps}
        self._splits_blocks = settings.folds is not None or (
            "val" not in directory_splits and not directory_splits.isdisjoint((None, "train"))
        )

        block_set = self._select_block_set()
        self.classes = block_set.classes
        self.notes = [*self._describe_resolution(), *block_set.notes]
        self.overlaps: list[str] = []
        self._gap = options.get_gap(block_set.block_size)
        self._block_size = block_set.block_size
        self.splits = self._apply_gaps(self._assign_splits(block_set.blocks))
        if self._splits_blocks:
            self.notes.append(self._describe_split())

    def _select_block_set(self) -> _BlockSet:
        """Return the blocks of the largest size that gives enough cells, or else that gives the most."""
        if self._options.block_size or not self._splits_blocks:
            return self._load_blocks(self._options.block_size or BLOCK_SIZES[0])
        candidates = []
        for block_size in BLOCK_SIZES:
            window_count = sum(len(grid.list_block_windows(block_size, grid)) for grid in self._grids)
            if window_count >= MIN_CELL_COUNT or block_size == BLOCK_SIZES[-1]:
                candidates.append(self._load_blocks(block_size))
                if candidates[-1].cell_count >= MIN_CELL_COUNT:
                    break
        return max(candidates, key=lambda block_set: block_set.cell_count)

    def _load_blocks(self, block_size: int) -> _BlockSet:
        gap = self._options.get_gap(block_size)
        references = find_site_references(self._grids, gap + 1)
        extracted_maps = [
            self._cache.load_map(files, grid, grid.list_block_windows(block_size, reference), gap)
            for files, grid, reference in zip(self._maps, self._grids, references, strict=True)
        ]
        class_sources = dict(
            chain.from_iterable(extracted.class_sources.items() for extracted in extracted_maps)
        )
        classes = build_classes(class_sources, self._class_table, self._options.background)
        site_names = {grid: files.name for files, grid in zip(self._maps, self._grids, strict=True)}

        blocks = []
        for extracted, reference in zip(extracted_maps, references, strict=True):
            id_table = build_class_id_table(
                extracted.class_sources, classes, self._class_table, self._options.background
            )
            is_class = id_table[:, None] == np.arange(len(classes))
            labeled_blocks = [block for block in extracted.blocks if (block.pixel_counts @ is_class).any()]
            if not labeled_blocks:
                raise UserError(
                    f"No label of {extracted.files.label_path} covers a pixel of {extracted.grid.path} that "
                    "has data. Check that the labels lie on the visible part of the map, and are not all "
                    "of the class 'ignore'."
                )
            for stored in labeled_blocks:
                location = BlockLocation(extracted.grid, reference, stored.window)
                center = location.compute_footprint().centroid
                cell = f"{site_names[reference]}/{int(center.y // block_size)}/{int(center.x // block_size)}"
                sample, labels = _build_sample(extracted, stored, id_table)
                pixel_counts = stored.pixel_counts @ is_class
                blocks.append(_Block(sample, labels, location, cell, extracted.files.split, pixel_counts))
        return _BlockSet(
            block_size, classes, blocks, [note for each in extracted_maps for note in each.notes]
        )

    def _describe_resolution(self) -> list[str]:
        notes = []
        resampled_paths = [grid.path for grid in self._grids if grid.scale != 1]
        if resampled_paths:
            notes.append(
                f"{len(resampled_paths):,} map(s), such as {resampled_paths[0]}, are resampled to "
                f"{self.gsd:.3g} m per pixel (dataset.gsd)."
            )
        unlocated_paths = [grid.path for grid in self._grids if grid.gsd is None]
        if unlocated_paths:
            notes.append(
                f"{len(unlocated_paths):,} map(s), such as {unlocated_paths[0]}, have no coordinate system "
                "on Earth. They keep their resolution, and their labels must be in the map's coordinates."
            )
        return notes

    def _assign_splits(self, blocks: list[_Block]) -> dict[str, list[_Block]]:
        splits = {
            split: [block for block in blocks if (block.directory_split or "train") == split]
            for split in ("train", "val", "test")
        }
        if not self._splits_blocks:
            return splits
        pool = splits["train"] + splits["val"]
        counts_by_cell: dict[str, np.ndarray] = {}
        for block in pool:
            counts_by_cell[block.cell] = counts_by_cell.get(block.cell, 0) + block.pixel_counts
        fold_count = self._settings.folds
        fractions = [1 / fold_count] * fold_count if fold_count else [VAL_FRACTION, 1 - VAL_FRACTION]
        if len(counts_by_cell) < len(fractions):
            purpose = f"dataset.folds={fold_count} needs" if fold_count else "a train and a val split need"
            raise UserError(
                f"The labels of {self._maps[0].label_path.parent} lie in {len(counts_by_cell)} block(s) of "
                f"{self._block_size} pixels, but {purpose} {len(fractions)}. Label other parts of the map, "
                "or lower dataset.block_size."
            )
        parts = partition_cells(list(counts_by_cell), np.stack(list(counts_by_cell.values())), fractions)
        val_cells = {
            cell
            for cell, part in zip(counts_by_cell, parts, strict=True)
            if part == (self._settings.fold or 0)
        }
        splits["train"] = [block for block in pool if block.cell not in val_cells]
        splits["val"] = [block for block in pool if block.cell in val_cells]
        return splits

    def _apply_gaps(self, splits: dict[str, list[_Block]]) -> dict[str, list[Sample]]:
        """Ignore the labels of val near train, and of test near both. Drop blocks that have no others."""
        samples = {"train": [block.sample for block in splits["train"]]}
        earlier_locations = [block.location for block in splits["train"]]
        for split in ("val", "test"):
            locations = [block.location for block in splits[split]]
            gap_polygons = find_gap_polygons(locations, earlier_locations, self._gap)
            earlier_locations += locations
            near_count = sum(map(bool, gap_polygons))
            if near_count and (split == "test" or not self._splits_blocks):
                finding = (
                    f"{near_count:,} of {len(locations):,} {split} blocks overlap or adjoin another split"
                )
                if self._settings.allow_overlap:
                    self.overlaps.append(f"{finding} on the ground.")
                    gap_polygons = [()] * len(locations)
                else:
                    self.notes.append(f"{finding}, and are not scored within {self._describe_gap()} of it.")

            samples[split] = []
            class_pixels = np.zeros(len(self.classes), np.int64)
            for block, polygons in zip(splits[split], gap_polygons, strict=True):
                sample = block.sample
                pixel_counts = block.pixel_counts[0]
                if polygons:
                    source = replace(block.labels, gap_polygons=polygons)
                    labels = source.read_labels()
                    sample = replace(sample, label_source=replace(source, digest=hash_array(labels)))
                    pixel_counts = count_labels(labels)[: len(self.classes)]
                if pixel_counts.any():
                    samples[split].append(sample)
                    class_pixels += pixel_counts
            if locations:
                self._check_scored_classes(split, splits[split][0].sample.mask, class_pixels)
        return samples

    def _check_scored_classes(self, split: str, label_path: Path, class_pixels: np.ndarray) -> None:
        if not class_pixels.any():
            advice = "Use maps of other ground, or record the overlap with dataset.allow_overlap=true."
            if split == "val" and self._splits_blocks:
                advice = "Lower dataset.gap, or label other parts of the map."
            raise UserError(
                f"All {split} labels, as in {label_path}, lie within {self._describe_gap()} of the blocks of "
                f"another split, so none can be scored. {advice}"
            )
        absent_names = [
            name for name, count in zip(self.classes.names, class_pixels, strict=True) if not count
        ]
        if absent_names:
            self.notes.append(
                f"The {split} split has no pixel of: {', '.join(absent_names)}. To score a class, label it "
                "in several parts of the maps."
            )

    def _describe_split(self) -> str:
        settings = self._settings
        fold_note = f" for fold {settings.fold} of {settings.folds}, counted from 0" if settings.folds else ""
        return (
            f"The maps were split into blocks of {self._block_size} pixels{fold_note}: of those with labels, "
            f"train has {len(self.splits['train']):,} and val {len(self.splits['val']):,}. Val is not scored "
            f"within {self._describe_gap()} of train."
        )

    def _describe_gap(self) -> str:
        return f"{self._gap} pixels" + (f" ({self._gap * self.gsd:.3g} m)" if self.gsd else "")


def _build_sample(
    extracted: ExtractedMap, stored: StoredBlock, id_table: np.ndarray
) -> tuple[Sample, MapBlock]:
    rows, columns = stored.window
    digest = hash_json(stored.label_path.stem, id_table[stored.pixel_counts[0] > 0].tolist())
    labels = MapBlock(extracted.grid.path, stored.window, stored.label_path, id_table.tobytes(), digest)
    sample = Sample(
        name=f"{extracted.files.name}/x{columns.start}_y{rows.start}",
        image=stored.image_path,
        mask=extracted.files.label_path,
        label_source=labels,
        # The model stores the resolution, so it is part of the result.
        image_digest=hash_json(stored.pixel_digest, f"{extracted.grid.gsd or 0:.4g}"),
    )
    return sample, labels
