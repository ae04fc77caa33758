"""Pairing orthomosaics with their label files by stem."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from uavseg.data.fingerprint import get_file_digest
from uavseg.data.layouts.search import find_split_directories
from uavseg.errors import UserError
from uavseg.io.discovery import is_hidden, normalize_file_name

RASTER_SUFFIXES = (".tif", ".tiff")
VECTOR_SUFFIXES = (".geojson", ".gpkg", ".shp")
_LABEL_STEM_ENDING = re.compile(r"[._-](labels?|masks?)$")
_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg")
# An open QGIS project keeps its saved edits of a GeoPackage in the write-ahead log.
_SIDECAR_ENDINGS = ("-wal", ".msk", ".aux.xml")


@dataclass(frozen=True)
class MapFiles:
    """An orthomosaic and its labels.

    Attributes:
        name: The stem of the orthomosaic, after the name of its split if it is in a split directory.
        image_path: The GeoTIFF.
        label_path: A vector file or a label raster.
        split: The split of its directory, or None if the data set has no split directories.
    """

    name: str
    image_path: Path
    label_path: Path
    split: str | None

    @property
    def has_label_raster(self) -> bool:
        """Whether the labels are a raster and not polygons."""
        return self.label_path.suffix.lower() in RASTER_SUFFIXES

    def hash_content(self, cache_dir: Path) -> list[tuple[str, str]]:
        """Return the name and the digest of both files, and of the sidecar files that GDAL reads too."""
        paths = [self.image_path, self.label_path]
        sidecars = [path.with_name(path.name + ending) for path in paths for ending in _SIDECAR_ENDINGS]
        if self.label_path.suffix.lower() == ".shp":
            suffixes = [*_SHAPEFILE_PARTS, *map(str.upper, _SHAPEFILE_PARTS)]
            sidecars += [self.label_path.with_suffix(suffix) for suffix in suffixes]
        paths += [path for path in sidecars if path.is_file()]
        return [(path.name, get_file_digest(path, cache_dir)) for path in paths]


def contains_maps(directory: Path) -> bool:
    """Return whether ``directory``, or one of its split directories, has a TIFF file."""
    if not directory.is_dir():
        return False
    candidates = (directory, *find_split_directories(directory).values())
    return any(_list_files(candidate, RASTER_SUFFIXES) for candidate in candidates)


def find_map_files(root: Path, notes: list[str]) -> list[MapFiles]:
    """List the labeled maps of a data set, sorted by split and name.

    Args:
        root: A directory with maps, or with split directories that have them.
        notes: A list to which a message is appended for files that are not used.

    Raises:
        UserError: A map has several label files, or two maps have the same stem.
    """
    split_directories = find_split_directories(root)
    if not split_directories:
        return _pair_files(root, None, notes)
    if _list_files(root, RASTER_SUFFIXES):
        notes.append(f"The maps directly in {root} are not used, because it has split directories.")
    return [
        files
        for split, directory in split_directories.items()
        for files in _pair_files(directory, split, notes)
    ]


def _pair_files(directory: Path, split: str | None, notes: list[str]) -> list[MapFiles]:
    images: dict[str, list[Path]] = defaultdict(list)
    labels: dict[str, list[Path]] = defaultdict(list)
    for path in _list_files(directory, (*RASTER_SUFFIXES, *VECTOR_SUFFIXES)):
        key, has_label_ending = _LABEL_STEM_ENDING.subn("", normalize_file_name(path.stem))
        is_label_file = has_label_ending or path.suffix.lower() in VECTOR_SUFFIXES
        (labels if is_label_file else images)[key].append(path)

    pairs = []
    for key in sorted(images.keys() & labels.keys()):
        for kind, paths in (
            ("maps with the same stem", images[key]),
            ("labels of the same map", labels[key]),
        ):
            if len(paths) > 1:
                raise UserError(f"{paths[0]} and {paths[1]} are both {kind}. Move one of them elsewhere.")
        name = images[key][0].stem if split is None else f"{split}/{images[key][0].stem}"
        pairs.append(MapFiles(name, images[key][0], labels[key][0], split))
    for kind, files, other_files in (("label file", images, labels), ("map", labels, images)):
        unpaired_paths = [files[key][0] for key in files if key not in other_files]
        if unpaired_paths:
            notes.append(
                f"{len(unpaired_paths):,} file(s), such as {unpaired_paths[0]}, are not used, because no "
                f"{kind} has the same stem."
            )
    return pairs


def _list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    paths = (path for path in directory.glob("*") if path.suffix.lower() in suffixes)
    return sorted(path for path in paths if not is_hidden(path.name) and path.is_file())
