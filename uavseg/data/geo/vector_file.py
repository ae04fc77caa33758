"""Reading the geometries and class values of a GeoJSON file, a GeoPackage or a Shapefile."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from uavseg.data.geo.options import GeoOptions
from uavseg.errors import UserError
from uavseg.structures import sanitize_class_name

SINGLE_CLASS_NAME = "object"
"""The class of all polygons of a GeoJSON file or a Shapefile with ``dataset.class_field=null``."""
_SHAPEFILE_FIELD_LENGTH = 10
_NON_POLYGON_TYPES = ("Point", "LineString")


@dataclass(frozen=True, eq=False)
class VectorLayer:
    """The N features of a layer.

    Attributes:
        source: The file, and the layer of a GeoPackage, for messages.
        crs: The coordinate system, or None if the file has none.
        feature_ids: (N,), the ids that a GIS shows.
        geometries: (N,) Shapely geometries, with None for a feature that has none.
        class_values: (N,), the class of each feature as text. Empty if it is NULL.
    """

    source: str
    crs: CRS | None
    feature_ids: np.ndarray
    geometries: np.ndarray
    class_values: np.ndarray

    def describe_feature(self, index: int) -> str:
        """Name the file and the feature at ``index``, for messages."""
        class_value = self.class_values[index]
        return f"{self.source}, feature {self.feature_ids[index]}" + (
            f" ({class_value})" if class_value else ""
        )


def read_vector_layers(path: Path, options: GeoOptions, notes: list[str]) -> list[VectorLayer]:
    """Read the layers of a vector file that hold labels.

    Args:
        path: The file.
        options: Selects the layers and the class field.
        notes: A list to which a message is appended for layers that are not used.

    Raises:
        UserError: The file is unreadable or has no such layer or field, or several layers could be meant.
    """
    # pyogrio takes the text before a "!" for an archive, and GDAL accepts only UTF-8 names.
    if re.search(r"[!\udc80-\udcff]", str(path.absolute())):
        raise UserError(
            f"{path.absolute()} cannot be opened, because its path has a '!' or is not UTF-8. "
            "Rename that file or directory."
        )
    with _wrap_errors(path):
        fields_by_layer = _select_layers(path, options, notes)
        return [_read_layer(path, layer, field) for layer, field in fields_by_layer.items()]


def _select_layers(path: Path, options: GeoOptions, notes: list[str]) -> dict[str, str | None]:
    """Return the class field of each layer to read, or None if the layer is one class."""
    polygon_layers = [
        name
        for name, geometry_type in pyogrio.list_layers(path.absolute())
        if geometry_type and not any(kind in geometry_type for kind in _NON_POLYGON_TYPES)
    ]
    infos = {layer: pyogrio.read_info(path.absolute(), layer=layer) for layer in polygon_layers}
    polygon_layers = [layer for layer in polygon_layers if infos[layer]["features"]]
    if not polygon_layers:
        raise UserError(f"{path} has no polygons. Draw the labels in a polygon layer, and save its edits.")
    for layer in options.layer_names:
        if layer not in infos:
            raise UserError(
                f"dataset.layers names '{layer}', but the polygon layers of {path} are: "
                f"{', '.join(infos)}. Choose from those."
            )
    layers = list(dict.fromkeys(options.layer_names)) or polygon_layers
    if options.class_field is None:
        return dict.fromkeys(layers)

    fields = {layer: _find_field(path, infos[layer]["fields"], options.class_field) for layer in layers}
    selected_layers = [layer for layer in layers if fields[layer]]
    skipped_layers = [layer for layer in layers if not fields[layer]]
    if skipped_layers and (options.layer_names or not selected_layers):
        field_names = ", ".join(infos[skipped_layers[0]]["fields"]) or "none"
        raise UserError(
            f"{_describe_layer(path, skipped_layers[0])} has no field '{options.class_field}'. Its fields "
            f"are: {field_names}. Name the one that holds the class with dataset.class_field=NAME, or make "
            "each layer one class with dataset.class_field=null."
        )
    if len(selected_layers) > 1 and not options.layer_names:
        raise UserError(
            f"{path} has several polygon layers with the field '{options.class_field}'. Name those to use, "
            f"as in dataset.layers=[{','.join(selected_layers)}]."
        )
    if skipped_layers:
        notes.append(
            f"These layers of {path} have no field '{options.class_field}', and are not used: "
            f"{', '.join(skipped_layers)}."
        )
    return {layer: fields[layer] for layer in selected_layers}


def _find_field(path: Path, fields: Sequence[str], name: str) -> str | None:
    """Find a field, ignoring case and the truncation of long names in a Shapefile."""
    if name in fields:
        return name
    if path.suffix.lower() == ".shp":
        name = name[:_SHAPEFILE_FIELD_LENGTH]
    return next((field for field in fields if field.casefold() == name.casefold()), None)


def _read_layer(path: Path, layer: str, field: str | None) -> VectorLayer:
    metadata, feature_ids, wkb_geometries, columns = pyogrio.raw.read(
        path.absolute(), layer=layer, columns=[field] if field else [], force_2d=True, return_fids=True
    )
    if field is None:
        name = sanitize_class_name(layer) if path.suffix.lower() == ".gpkg" else SINGLE_CLASS_NAME
        class_values = [name] * len(feature_ids)
    else:
        class_values = [_format_class_value(value) for value in columns[0].tolist()]
    has_code_page = any(path.with_suffix(suffix).exists() for suffix in (".cpg", ".CPG"))
    if path.suffix.lower() == ".shp" and not has_code_page:
        class_values = list(map(_decode_undeclared_text, class_values))
    names = {value: sanitize_class_name(value) for value in set(class_values)}

    # "fix" closes open rings, and gives None for a ring of too few points.
    geometries = shapely.from_wkb(wkb_geometries, on_invalid="fix")
    crs = CRS.from_user_input(metadata["crs"]) if metadata["crs"] else None
    vector_layer = VectorLayer(
        source=_describe_layer(path, layer),
        crs=crs if crs and (crs.is_geographic or crs.is_projected) else None,
        feature_ids=feature_ids,
        geometries=geometries,
        class_values=np.array([names[value] for value in class_values], object),
    )
    for index in np.flatnonzero(shapely.is_missing(geometries)).tolist():
        if wkb_geometries[index] is not None:
            raise UserError(
                f"{vector_layer.describe_feature(index)} has a ring with too few points, or is not a planar "
                "geometry. Draw it again, or delete it."
            )
    return vector_layer


def _format_class_value(value: Any) -> str:
    """Format a field value. An integer field with a NULL is read as floats, so 3.0 gives "3"."""
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else str(value)


def _decode_undeclared_text(text: str) -> str:
    """Decode text that GDAL read as Latin-1 as UTF-8 if it is valid as that, and else as Windows-1252."""
    for encoding in ("utf-8", "cp1252"):
        with suppress(UnicodeError):
            return text.encode("latin-1").decode(encoding)
    return text


def _describe_layer(path: Path, layer: str) -> str:
    return f"{path}, layer '{layer}'" if path.suffix.lower() == ".gpkg" else str(path)


@contextmanager
def _wrap_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # GDAL warns about open rings and dropped measures without naming the feature. Both are harmless.
            warnings.filterwarnings("ignore", module="pyogrio")
            yield
    except UnicodeError as error:
        raise UserError(
            f"Cannot decode the text of {path}: {error}. Export the layer again as a GeoPackage "
            "in UTF-8. For a Shapefile, you can instead write its encoding into a .cpg file."
        ) from error
    except (DataSourceError, DataLayerError, ValueError) as error:
        raise UserError(
            f"Cannot read {path}: {str(error).partition(';')[0].rstrip('.')}. Export the layer again. "
            "A Shapefile needs its .shx and .dbf files beside it."
        ) from error
