"""The layout for orthomosaics with polygon or raster labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.class_table import ClassTable
from uavseg.data.geo.files import MapFiles, contains_maps, find_map_files
from uavseg.data.geo.options import DEFAULT_CLASS_FIELD, GeoOptions
from uavseg.data.index import DataIndex, Sample
from uavseg.data.labels import LabelCoding, map_class_ids
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.search import find_child
from uavseg.errors import UserError
from uavseg.structures import Classes

if TYPE_CHECKING:
    from uavseg.data.geo.indexing import MapIndexer


class Geo(Layout):
    """GeoTIFFs of any size, each with a label file of the same stem. The samples are blocks of the maps.

    Unlike other layouts, it reads the images when it builds the index, and so needs :meth:`configure`.

    Args:
        name: The name of the data set in runs, tables and messages.
        root: The directory of the maps, or of split directories that contain them.
        unscored: The names of the classes to exclude from mIoU.
        small: The names of the classes of small-object mIoU.
        rare: The names of the classes of rare-class mIoU.
        **options: The fields of :class:`~uavseg.data.geo.options.GeoOptions`.
    """

    expected_structure = (
        "ROOT/NAME.tif with ROOT/NAME.gpkg, .geojson or .shp, or with ROOT/NAME_labels.tif and "
        "ROOT/classes.csv; the maps may be in ROOT/{train,val,test}/"
    )
    selects_folds = True

    def __init__(
        self,
        *,
        name: str,
        root: str | Path,
        unscored: Sequence[str] | None = None,
        small: Sequence[str] | None = None,
        rare: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name=name, root=root, unscored=unscored, small=small, rare=rare)
        self.options = parse_settings(GeoOptions, options, "dataset")
        self._file_notes: list[str] = []

    @override
    def configure(self, settings: DatasetSettings, cache_dir: Path | None) -> None:
        if cache_dir is None:
            raise ValueError(f"dataset={self.name} requires cache_dir")
        self._settings = settings
        self._cache_dir = cache_dir

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        return contains_maps(directory)

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        classes = self._indexer.classes
        return classes, LabelCoding(ids=map_class_ids(classes))

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> Mapping[str, Sequence[Sample]]:
        notes += [*self._file_notes, *self._indexer.notes]
        return self._indexer.splits

    @override
    def describe_overlaps(self, dataset_root: Path, splits: Mapping[str, Sequence[Sample]]) -> list[str]:
        return self._indexer.overlaps

    @override
    def build_index(self) -> DataIndex:
        index = super().build_index()
        is_fold = self._settings.folds is not None
        return replace(index, gsd=self._indexer.gsd, has_map_blocks=True, is_partial=is_fold)

    @cached_property
    def _indexer(self) -> MapIndexer:
        from uavseg.data.geo.indexing import MapIndexer

        dataset_root = self.find_dataset_root()
        maps = find_map_files(dataset_root, self._file_notes)
        if not maps:
            raise self.build_not_found_error(
                " ".join([f"{dataset_root} has no map with labels.", *self._file_notes])
            )
        self._check_vector_options(maps)
        table_path = find_child(dataset_root, "classes.csv", kind=Path.is_file)
        class_table = None if table_path is None else ClassTable.from_csv(table_path)
        return MapIndexer(maps, self.options, class_table, self._settings, self._cache_dir)

    def _check_vector_options(self, maps: Sequence[MapFiles]) -> None:
        for key, default in (("class_field", DEFAULT_CLASS_FIELD), ("layers", None)):
            value = getattr(self.options, key)
            if value != default and all(files.has_label_raster for files in maps):
                raise UserError(
                    f"dataset.{key}={value} is for polygons, but the labels are rasters, such as "
                    f"{maps[0].label_path}. Remove that setting."
                )
