"""Pascal VOC annotations, including the rotated boxes of CVAT and roLabelImg."""

import math
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.still_images import MISSING_IMAGE_REASON, StillImageCollector, parse_image_size
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation
from uavseg.data.annotations.text_files import convert_parse_errors, load_xml


class _Annotation(NamedTuple):
    boxes: list[AnnotatedBox]
    image_size: tuple[float, float] | None
    image_name: str


def read_voc(tree: FileTree, report: AnnotationReport) -> list[FrameAnnotation]:
    """Read every XML file below the root that has an image of the same stem.

    Args:
        tree: The files of the source.
        report: Receives the XML files without an image, and the images without an XML file.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    for path in tree.list_files({".xml"}):
        if not collector.finder.find_candidates(path):
            report.add_skipped(path, MISSING_IMAGE_REASON)
            continue
        annotation = _parse_file(path)
        # <filename> is often outdated, so it only selects among images of the same stem.
        if image := collector.finder.find_image(path, preferred_name=annotation.image_name):
            collector.add_image(image, path, annotation.boxes, declared_size=annotation.image_size)
    return collector.build_frames()


def _parse_file(path: Path) -> _Annotation:
    with convert_parse_errors(path, "Pascal VOC"):
        root = load_xml(path)
        if root.tag != "annotation":
            raise ValueError(f"its root element is <{root.tag}>, not <annotation>")
        return _Annotation(
            [_parse_object(element) for element in root.iter("object")],
            parse_image_size(root.findtext("size/width"), root.findtext("size/height")),
            (root.findtext("filename") or "").strip(),
        )


def _parse_object(element: etree._Element) -> AnnotatedBox:
    class_name = element.findtext("name") or ""
    if element.find("bndbox") is None and element.find("robndbox") is not None:
        x, y, width, height, radians = _parse_numbers(element, "robndbox", "cx", "cy", "w", "h", "angle")
        box = AnnotatedBox.from_size(x - width / 2, y - height / 2, width, height, class_name)
        return box.compute_rotated_bounds(math.degrees(radians))
    x0, y0, x1, y1 = _parse_numbers(element, "bndbox", "xmin", "ymin", "xmax", "ymax")
    if not (x0 <= x1 and y0 <= y1) or x1 == y1 == 0:
        return AnnotatedBox.create_invalid(class_name)
    # VOC counts pixels from 1 and includes both corners, so xmin == xmax is one pixel wide.
    return AnnotatedBox(x0 - 1, y0 - 1, x1, y1, class_name).compute_rotated_bounds(_parse_rotation(element))


def _parse_numbers(element: etree._Element, parent_tag: str, *tags: str) -> list[float]:
    """Return the value of each tag, or NaN where it is missing."""
    return [float(element.findtext(f"{parent_tag}/{tag}") or "nan") for tag in tags]


def _parse_rotation(element: etree._Element) -> float:
    """Return CVAT's ``rotation`` attribute in degrees, or 0."""
    for attribute in element.iterfind("attributes/attribute"):
        if (attribute.findtext("name") or "").strip() == "rotation":
            return float(attribute.findtext("value") or 0)
    return 0
