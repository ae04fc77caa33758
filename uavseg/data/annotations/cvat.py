"""The XML files of "CVAT for images 1.1"."""

from pathlib import Path

import numpy as np
from lxml import etree

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.geometry import (
    CocoPolygons,
    CvatEllipse,
    CvatMask,
    Geometry,
    compute_box_vertices,
    parse_vertices,
)
from uavseg.data.annotations.path_names import parse_split
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.shapes import Shape
from uavseg.data.annotations.still_images import MISSING_IMAGE_REASON, StillImageCollector, parse_image_size
from uavseg.data.annotations.structures import ShapeExport
from uavseg.data.annotations.text_files import convert_parse_errors, load_xml, parse_hex_color
from uavseg.errors import UserError
from uavseg.io.raster import MAX_PIXELS
from uavseg.structures import Color

_FORMAT_NAME = "CVAT XML"


def read_cvat_shapes(tree: FileTree, report: AnnotationReport) -> ShapeExport:
    """Read every CVAT file below the root. The shapes of an image are sorted by ``z_order``.

    Args:
        tree: The files of the source.
        report: Receives the other XML files, the missing images, and the images that no file lists.

    Raises:
        UserError: A file is malformed or has tracks, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    class_colors: dict[str, Color | None] = {}
    for path in tree.list_files({".xml"}):
        with convert_parse_errors(path, _FORMAT_NAME):
            root = load_xml(path)
            if root.tag != "annotations":
                report.add_skipped(path, "it lacks CVAT's <annotations>")
                continue
            if root.find("track") is not None:
                raise UserError(f"{path} has video tracks. Export the task as 'CVAT for images 1.1'.")
            class_colors = class_colors | _parse_labels(root)
            default_subset = root.findtext("meta/*/subset") or ""
            for element in root.iterfind("image"):
                _add_image(collector, path, element, str(element.get("subset", default_subset)))
    return ShapeExport(collector.build_frames(), class_colors)


def _parse_labels(root: etree._Element) -> dict[str, Color | None]:
    """Return the color of each label, except those for image tags and skeletons."""
    return {
        label.findtext("name") or "": parse_hex_color(label.findtext("color"))
        for label in root.iterfind("meta/*/labels/label")
        if label.findtext("type") not in ("tag", "skeleton") and not label.findtext("parent")
    }


def _add_image(collector: StillImageCollector, path: Path, element: etree._Element, subset: str) -> None:
    image_name = str(element.attrib["name"])
    image = collector.finder.find_image(path, f"{subset}/{image_name}")
    if image is None:
        collector.report.add_skipped(f"{image_name} in {path}", MISSING_IMAGE_REASON)
        return
    children = [child for child in element.iterchildren(etree.Element) if child.tag != "tag"]
    children.sort(key=lambda child: int(child.get("z_order") or 0))
    collector.add_image(
        image,
        path,
        [],
        shapes=[_parse_shape(path, child) for child in children],
        declared_size=parse_image_size(element.get("width"), element.get("height")),
        split=parse_split([subset.strip()]),
    )


def _parse_shape(path: Path, element: etree._Element) -> Shape:
    name = f"the {element.tag} on line {element.sourceline}"
    with convert_parse_errors(f"{name} of {path}", _FORMAT_NAME):
        return Shape(name, str(element.attrib["label"]), _parse_geometry(element), element.tag == "box")


def _parse_geometry(element: etree._Element) -> Geometry | None:
    def get_numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation") or 0)
    match element.tag:
        case "polygon":
            points = str(element.attrib["points"]).split(";")
            return CocoPolygons((parse_vertices([point.split(",") for point in points if point.strip()]),))
        case "box":
            left, top, right, bottom = get_numbers("xtl", "ytl", "xbr", "ybr")
            return CocoPolygons((compute_box_vertices((left, top, right, bottom), degrees),))
        case "ellipse":
            center, radii = parse_vertices(get_numbers("cx", "cy", "rx", "ry"))
            return CvatEllipse(center, np.abs(radii), degrees)
        case "mask":
            left, top, width, height = map(int, get_numbers("left", "top", "width", "height"))
            if min(width, height) < 1 or width * height > MAX_PIXELS:
                raise ValueError(f"the mask has width={width} and height={height}")
            runs = np.array(str(element.attrib["rle"]).split(","), np.int64)
            return CvatMask(runs, (left, top), (width, height))
    return None
