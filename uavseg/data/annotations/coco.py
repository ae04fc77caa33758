"""COCO instance annotations: boxes, polygons and run-length encoded (RLE) masks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask
from scipy import ndimage

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.geometry import CocoMask, CocoPolygons, compute_box_vertices, parse_vertices
from uavseg.data.annotations.path_names import get_natural_sort_key, parse_split
from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.shapes import Shape
from uavseg.data.annotations.still_images import MISSING_IMAGE_REASON, StillImageCollector, parse_image_size
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation, ShapeExport
from uavseg.data.annotations.text_files import (
    convert_parse_errors,
    load_json,
    parse_class_name,
    parse_hex_color,
)
from uavseg.io.raster import MAX_PIXELS
from uavseg.structures import Color

_FORMAT_NAME = "COCO"


class _ImageEntry(NamedTuple):
    """An image of a COCO file, with the annotations that belong to it and the class name of each."""

    image: Path
    annotations: list[tuple[Any, str]]
    size: tuple[float, float] | None
    split: str | None


def read_coco(tree: FileTree, report: AnnotationReport) -> list[FrameAnnotation]:
    """Read every JSON file below the root that has COCO instances.

    Args:
        tree: The files of the source.
        report: Receives the skipped files and images, and a warning about crowd annotations.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    crowd_images = []
    for path, content in _load_files(collector):
        with convert_parse_errors(path, _FORMAT_NAME):
            is_all_flagged = all(map(_has_crowd_flag, content["annotations"]))
            for entry in _iterate_images(collector, path, content):
                boxes = []
                has_crowd = False
                for annotation, class_name in entry.annotations:
                    if _is_crowd(annotation, is_all_flagged=is_all_flagged):
                        has_crowd = True
                        boxes.append(AnnotatedBox.create_invalid(class_name))
                    else:
                        boxes.append(_parse_box(annotation, class_name))
                collector.add_image(entry.image, path, boxes, declared_size=entry.size, split=entry.split)
                if has_crowd:
                    crowd_images.append(entry.image)
    if crowd_images:
        report.warnings.append(
            f"Annotations with iscrowd=1 locate no single object in {summarize_items(crowd_images)}. "
            "Annotate each object separately, or set iscrowd=0 where the annotation is one object."
        )
    return collector.build_frames()


def read_coco_shapes(tree: FileTree, report: AnnotationReport) -> ShapeExport:
    """Read the same files as :func:`read_coco`, with the polygons and masks of their annotations.

    Args:
        tree: The files of the source.
        report: Receives the skipped files and images.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    class_colors: dict[str, Color | None] = {}
    for path, content in _load_files(collector):
        with convert_parse_errors(path, _FORMAT_NAME):
            class_colors = class_colors | _parse_categories(content)
            # Label Studio scales the polygons of the upright image to the size of the stored pixels.
            info = content.get("info")
            is_scaled = isinstance(info, dict) and info.get("contributor") == "Label Studio"
            for entry in _iterate_images(collector, path, content):
                canvas_size = entry.size if is_scaled else None
                shapes = [_parse_shape(path, *annotation, canvas_size) for annotation in entry.annotations]
                size = None if is_scaled else entry.size
                collector.add_image(
                    entry.image, path, [], shapes=shapes, declared_size=size, split=entry.split
                )
    return ShapeExport(collector.build_frames(), class_colors)


def _load_files(collector: StillImageCollector) -> Iterator[tuple[Path, Any]]:
    """Yield each file that has instances, with its content."""
    for path in sorted(collector.tree.list_files({".json"}), key=_is_supplement):
        content = load_json(path)
        if not isinstance(content, dict) or "images" not in content or not content.get("annotations"):
            collector.report.add_skipped(path, "it lacks COCO's 'images' or 'annotations'")
        elif not _has_instances(content["annotations"]):
            collector.report.add_skipped(path, "none of its annotations has 'bbox' or 'segmentation'")
        else:
            yield path, content


def _is_supplement(path: Path) -> bool:
    """Return whether the file is one of those that repeat the images of ``instances_*.json``."""
    return path.name.lower().startswith(("person_keypoints", "stuff"))


def _has_instances(annotations: Any) -> bool:
    """Return False for captions, image labels and panoptic files. Malformed files are left to the parser."""
    return not isinstance(annotations, list) or any(
        not isinstance(annotation, dict) or "bbox" in annotation or "segmentation" in annotation
        for annotation in annotations
    )


def _iterate_images(collector: StillImageCollector, path: Path, content: Any) -> Iterator[_ImageEntry]:
    """Yield the images of a file that exist, and report the others."""
    class_names = {
        _parse_id(entry["id"]): parse_class_name(entry["name"]) for entry in content.get("categories", [])
    }
    annotations: dict[str, list[tuple[Any, str]]] = {
        _parse_id(image["id"]): [] for image in content["images"]
    }
    if len(annotations) < len(content["images"]):
        raise ValueError("two images have the same id")
    for annotation in content["annotations"]:
        image_id = _parse_id(annotation["image_id"])
        if image_id not in annotations:
            raise ValueError(f"{_format_name(annotation)} belongs to image {image_id}, which is not listed")
        category_id = _parse_id(annotation["category_id"])
        annotations[image_id].append((annotation, class_names.get(category_id, category_id)))

    file_name_split = parse_split(re.findall("[a-z]+", path.stem.lower()))
    split = file_name_split or parse_split(collector.tree.get_directory_names(path))
    for entry in content["images"]:
        size = parse_image_size(entry.get("width"), entry.get("height"))
        image = collector.finder.find_image(path, f"{file_name_split or ''}/{entry['file_name']}")
        if image is None:
            collector.report.add_skipped(f"{entry['file_name']} in {path}", MISSING_IMAGE_REASON)
        elif image in collector.frames and _is_supplement(path):
            collector.report.add_skipped(
                f"{entry['file_name']} in {path}", "an instances file describes the image"
            )
        else:
            yield _ImageEntry(image, annotations[_parse_id(entry["id"])], size, split)


def _format_name(annotation: Any) -> str:
    return f"annotation {annotation['id']}" if "id" in annotation else "an annotation"


def _parse_categories(content: Any) -> dict[str, Color | None]:
    """Return the classes in the order of their ids, without the unused root category that Roboflow adds."""
    categories = content.get("categories", [])
    parent_names = {str(entry.get("supercategory")) for entry in categories}
    used_ids = {_parse_id(annotation["category_id"]) for annotation in content["annotations"]}
    return {
        parse_class_name(entry["name"]): parse_hex_color(entry.get("color"))
        for entry in sorted(categories, key=lambda entry: get_natural_sort_key(_parse_id(entry["id"])))
        if _parse_id(entry["id"]) in used_ids
        or not (entry.get("supercategory") == "none" and entry["name"] in parent_names)
    }


def _parse_shape(
    path: Path, annotation: Any, class_name: str, canvas_size: tuple[float, float] | None
) -> Shape:
    """Return the mask or the polygons of an annotation, or else its rotated box."""
    name = _format_name(annotation)
    with convert_parse_errors(f"{name} of {path}", _FORMAT_NAME):
        segmentation = annotation.get("segmentation") or []
        if isinstance(segmentation, dict):
            height, width = _parse_rle_size(segmentation)
            counts = segmentation["counts"]
            runs = counts.encode() if isinstance(counts, str) else np.array(list(counts), np.int64)
            return Shape(name, class_name, CocoMask(runs, (width, height)))
        if segmentation and not isinstance(segmentation[0], list):
            segmentation = [segmentation]
        polygons = tuple(parse_vertices(coordinates) for coordinates in segmentation if coordinates)
        degrees = _parse_rotation(annotation)
        if polygons and not (degrees and _is_box_outline(np.concatenate(polygons), _parse_bbox(annotation))):
            return Shape(name, class_name, CocoPolygons(polygons, canvas_size))
        box = _parse_bbox(annotation)
        geometry = CocoPolygons((compute_box_vertices(box[:4], degrees),)) if box.is_valid else None
        return Shape(name, class_name, geometry, is_box=True)


def _parse_id(value: Any) -> str:
    """Normalize an id: 7, "7" and, as pandas writes it, 7.0 are equal."""
    return str(value).removesuffix(".0")


def _has_crowd_flag(annotation: Any) -> bool:
    return bool(int(annotation.get("iscrowd") or 0))


def _is_crowd(annotation: Any, *, is_all_flagged: bool) -> bool:
    """Return whether the annotation covers several objects.

    Annotation tools set ``iscrowd=1`` on every RLE mask, because COCO reserves that encoding for crowds.
    The flag means only that if the annotation has CVAT's ``attributes``, or if the whole file is flagged.
    The shape of the mask then decides.
    """
    if not _has_crowd_flag(annotation):
        return False
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict) and (is_all_flagged or "attributes" in annotation):
        return _count_clusters(_parse_rle(segmentation)) > 1
    return True


def _parse_rle_size(segmentation: dict[str, Any]) -> tuple[int, int]:
    """Return the height and width of an RLE mask."""
    height, width = map(int, segmentation["size"])
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"an RLE mask has size={segmentation['size']}")
    return height, width


def _parse_rle(segmentation: dict[str, Any]) -> Any:
    """Validate an RLE mask, and return it in the compressed form that pycocotools takes."""
    height, width = _parse_rle_size(segmentation)
    rle = {"size": [height, width], "counts": segmentation["counts"]}
    if isinstance(rle["counts"], str):
        return rle
    if (pixel_count := sum(rle["counts"])) != height * width:
        raise ValueError(f"the counts of an RLE mask sum to {pixel_count}, not {height}×{width}")
    return coco_mask.frPyObjects(rle, height, width)


def _count_clusters(rle: Any) -> int:
    """Count the connected components of a mask, merging those whose gap is below the largest extent."""
    x, y, width, height = map(int, coco_mask.toBbox(rle))
    mask = coco_mask.decode(rle)[y : y + height, x : x + width]
    components, component_count = ndimage.label(mask, np.ones((3, 3)))
    if component_count <= 1:
        return component_count
    max_extent = max(axis.stop - axis.start for axes in ndimage.find_objects(components) for axis in axes)
    dilated_mask = ndimage.maximum_filter(mask, max_extent, mode="constant")
    _, cluster_count = ndimage.label(dilated_mask, np.ones((3, 3)))
    return cluster_count


def _parse_box(annotation: Any, class_name: str) -> AnnotatedBox:
    """Return ``bbox`` with its rotation applied, or else the bounds of ``segmentation``."""
    segmentation = annotation.get("segmentation")
    box = _parse_bbox(annotation)._replace(class_name=class_name)
    if isinstance(segmentation, dict):
        # A mask is rasterized after its rotation, so its bbox needs none.
        if box.is_valid:
            return box
        x, y, width, height = coco_mask.toBbox(_parse_rle(segmentation)).tolist()
        return AnnotatedBox.from_size(x, y, width, height, class_name)
    degrees = _parse_rotation(annotation)
    if segmentation and (degrees or not box.is_valid):
        vertices = np.hstack(segmentation).astype(float).reshape(-1, 2)
        if not _is_box_outline(vertices, box):
            return AnnotatedBox.from_vertices(vertices.ravel().tolist(), class_name)
    return box.compute_rotated_bounds(degrees)


def _parse_bbox(annotation: Any) -> AnnotatedBox:
    x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    return AnnotatedBox.from_size(x, y, width, height)


def _parse_rotation(annotation: Any) -> float:
    """Return CVAT's rotation of ``bbox`` in degrees, or 0."""
    attributes = annotation.get("attributes")
    return float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0


def _is_box_outline(vertices: np.ndarray, box: AnnotatedBox) -> bool:
    """Return whether a polygon only repeats the corners of a box. Any other has its rotation applied."""
    is_on_edge = np.isclose(vertices, box[:2], atol=0.5) | np.isclose(vertices, box[2:4], atol=0.5)
    return box.is_valid and bool(is_on_edge.all())
