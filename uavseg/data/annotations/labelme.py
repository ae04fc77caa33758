"""LabelMe's JSON files, one for each image."""

import base64
from pathlib import Path
from typing import Any

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.geometry import Geometry, LabelMeGeometry, PngMask, parse_vertices
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.shapes import Shape
from uavseg.data.annotations.still_images import MISSING_IMAGE_REASON, StillImageCollector, parse_image_size
from uavseg.data.annotations.structures import ShapeExport
from uavseg.data.annotations.text_files import convert_parse_errors, load_json, parse_class_name, read_lines

# X-AnyLabeling writes the same files, and calls an oriented rectangle "rotation".
_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation")
_OTHER_TYPES = ("rectangle", "circle", "line", "linestrip", "point")


def read_labelme_shapes(tree: FileTree, report: AnnotationReport) -> ShapeExport:
    """Read every LabelMe file below the root. A ``labels.txt`` gives the order of the classes.

    Args:
        tree: The files of the source.
        report: Receives the files without an image, and the images without a file.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    for path in tree.list_files({".json"}):
        content = load_json(path)
        if not isinstance(content, dict) or "shapes" not in content:
            report.add_skipped(path, "it lacks LabelMe's 'shapes'")
            continue
        image = _find_image(collector, path, str(content.get("imagePath") or ""))
        if image is None:
            report.add_skipped(path, MISSING_IMAGE_REASON)
            continue
        with convert_parse_errors(path, "LabelMe"):
            size = parse_image_size(content.get("imageWidth"), content.get("imageHeight"))
            shapes = [_parse_shape(path, number, entry) for number, entry in enumerate(content["shapes"], 1)]
        collector.add_image(image, path, [], shapes=shapes, declared_size=size)
    class_lists = [path for path in tree.list_files({".txt"}) if path.name.lower() == "labels.txt"]
    class_names = [name for path in class_lists for name in read_lines(path)]
    return ShapeExport(collector.build_frames(), dict.fromkeys(class_names))


def _find_image(collector: StillImageCollector, path: Path, image_path: str) -> Path | None:
    """Prefer the image with the stem of the JSON file, because a rename leaves ``imagePath`` outdated."""
    finder = collector.finder
    if len(images := finder.find_candidates(path)) == 1:
        return images[0]
    return finder.find_image(path, image_path or None)


def _parse_shape(path: Path, number: int, entry: Any) -> Shape:
    name = f"shape {number}"
    with convert_parse_errors(f"{name} of {path}", "LabelMe"):
        shape_type = entry.get("shape_type") or "polygon"
        return Shape(
            name,
            parse_class_name(entry["label"]),
            _parse_geometry(shape_type, entry),
            shape_type == "rectangle",
        )


def _parse_geometry(shape_type: str, entry: Any) -> Geometry:
    points = parse_vertices(entry["points"])
    if not len(points) or (shape_type == "circle" and len(points) != 2):
        raise ValueError(f"the {shape_type} has {len(points)} points")
    if shape_type == "mask":
        left, top = points[0].round().astype(int).tolist()
        return PngMask(base64.b64decode(entry["mask"]), (left, top))
    if shape_type in _POLYGON_TYPES:
        return LabelMeGeometry("polygon", points)
    if shape_type not in _OTHER_TYPES:
        raise ValueError(f"shape_type='{shape_type}' is not supported")
    return LabelMeGeometry(shape_type, points)
