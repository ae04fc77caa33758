"""Label Studio's JSON and JSON-MIN exports. Their coordinates are percentages of the image size."""

import base64
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from uavseg.data.annotations.file_index import FileTree, ImageFinder
from uavseg.data.annotations.geometry import (
    BrushMask,
    CocoPolygons,
    Geometry,
    PngMask,
    compute_box_vertices,
    parse_vertices,
    rotate_vertices,
)
from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.shapes import Shape
from uavseg.data.annotations.still_images import MISSING_IMAGE_REASON, StillImageCollector, parse_image_size
from uavseg.data.annotations.structures import ShapeExport
from uavseg.data.annotations.text_files import convert_parse_errors, load_json, parse_class_name
from uavseg.io.discovery import IMAGE_SUFFIXES, normalize_file_name
from uavseg.io.raster import MAX_PIXELS

_FORMAT_NAME = "Label Studio JSON"
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_ELLIPSE_VERTEX_COUNT = 256

type _Region = dict[str, Any]
"""The ``value`` of a result, with the result's ``id``, ``original_width`` and ``original_height``."""


def read_label_studio_shapes(tree: FileTree, report: AnnotationReport) -> ShapeExport:
    """Read every Label Studio task below the root. Predictions and canceled annotations are not used.

    Args:
        tree: The files of the source.
        report: Receives the skipped files, tasks and images, and a warning about several annotations.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    images = _UploadIndex(collector.finder)
    repeated_tasks = []
    for path in tree.list_files({".json"}):
        content = load_json(path)
        tasks = content if isinstance(content, list) else [content]
        if not all(isinstance(task, dict) and ("data" in task or "id" in task) for task in tasks):
            report.add_skipped(path, "it lacks Label Studio's tasks")
            continue
        for number, task in enumerate(tasks, 1):
            task_name = f"task {task.get('id', number)}"
            location = f"{task_name} of {path}"
            with convert_parse_errors(location, _FORMAT_NAME):
                annotations = _list_annotations(task)
                if not annotations:
                    report.add_skipped(location, "the task has no submitted annotation")
                    continue
                reference = _get_image_reference(task.get("data", task))
                image = images.find_image(path, reference)
                if image is None:
                    report.add_skipped(f"{reference} in {path}", MISSING_IMAGE_REASON)
                    continue
                shapes = _parse_regions(path, task_name, annotations[-1])
                size = _get_image_size(annotations[-1][0]) if annotations[-1] else None
            collector.add_image(image, path, [], shapes=shapes, declared_size=size)
            if len(annotations) > 1:
                repeated_tasks.append(location)
    if repeated_tasks:
        report.warnings.append(
            "Of several annotations, the one marked as ground truth is used, or else the latest: "
            f"{summarize_items(repeated_tasks)}."
        )
    return ShapeExport(collector.build_frames(), {})


class _UploadIndex:
    """Finds an image under its name in Label Studio, or under the name that it had before the upload."""

    def __init__(self, finder: ImageFinder) -> None:
        self._finder = finder
        self._images_by_upload_name: dict[str, list[Path]] = defaultdict(list)
        for image in finder.images:
            # An upload replaces spaces, and removes other punctuation.
            name = re.sub(r"[^-\w.]", "", normalize_file_name(image.name).replace(" ", "_"))
            self._images_by_upload_name[name].append(image)

    def find_image(self, annotation_file: Path, reference: str) -> Path | None:
        if image := self._finder.find_image(annotation_file, reference):
            return image
        name = _UPLOAD_PREFIX.sub("", normalize_file_name(PurePosixPath(reference).name))
        images = self._images_by_upload_name.get(name, [])
        if len(images) > 1:
            raise ValueError(f"its image {reference} matches both {images[0]} and {images[1]}")
        return images[0] if images else None


def _list_annotations(task: Any) -> list[list[_Region]]:
    """Return the regions of each submitted annotation. The preferred annotation is last."""
    if "data" not in task:  # JSON-MIN has a list of values for each control tag.
        values = [value for values in task.values() if isinstance(values, list) for value in values]
        regions = [value for value in values if isinstance(value, dict) and "original_width" in value]
        return [regions] if regions or task.get("annotation_id") else []
    annotations = [
        annotation
        for annotation in task.get("annotations") or task.get("completions") or []
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    annotations.sort(
        key=lambda annotation: (bool(annotation.get("ground_truth")), _get_timestamp(annotation))
    )
    return [
        [result | result["value"] for result in annotation["result"] if "original_width" in result]
        for annotation in annotations
    ]


def _get_timestamp(annotation: Any) -> str:
    return str(annotation.get("updated_at") or annotation.get("created_at") or "")


def _get_image_reference(data: dict[str, Any]) -> str:
    """Return the path in the task's image URL, such as ``/data/local-files/?d=PATH``."""
    urls = {
        key: value.split("?d=")[-1].split("?")[0] for key, value in data.items() if isinstance(value, str)
    }
    paths = {key: unquote(url) for key, url in urls.items()}
    if "image" in paths:
        return paths["image"]
    keys = [key for key, path in paths.items() if PurePosixPath(path).suffix.lower() in IMAGE_SUFFIXES]
    if len(keys) != 1:
        raise ValueError(f"its data names {len(keys)} image files, but exactly one is expected")
    return paths[keys[0]]


def _get_image_size(region: _Region) -> tuple[float, float]:
    size = parse_image_size(region["original_width"], region["original_height"])
    if size is None or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"the image size is {region['original_width']}×{region['original_height']}")
    return size


def _parse_regions(path: Path, task_name: str, regions: list[_Region]) -> list[Shape]:
    """Convert regions to shapes. A separate ``Labels`` tag repeats a region, with the same id."""
    regions_by_id: dict[str, _Region] = defaultdict(dict)
    for number, region in enumerate(regions, 1):
        regions_by_id[str(region.get("id", number))].update(region)
    shapes = []
    for region_id, region in regions_by_id.items():
        name = f"region {region_id} in {task_name}"
        with convert_parse_errors(f"{name} of {path}", _FORMAT_NAME):
            class_names = {label for key in region if key.endswith("labels") for label in region[key]}
            if len(class_names) != 1:
                raise ValueError(f"it has the labels {sorted(class_names)}, but exactly one is expected")
            shapes.append(
                Shape(name, parse_class_name(*class_names), _parse_geometry(region), "height" in region)
            )
    return shapes


def _parse_geometry(region: _Region) -> Geometry | None:
    width, height = _get_image_size(region)
    if "rle" in region:
        return BrushMask(bytes(list(region["rle"])), (int(width), int(height)))
    if "imageDataURL" in region:
        return PngMask(base64.b64decode(region["imageDataURL"].partition(",")[2]))
    vertices = _parse_outline(region, np.array([width, height]))
    return None if vertices is None else CocoPolygons((vertices,))


def _parse_outline(region: _Region, image_size: np.ndarray) -> np.ndarray | None:
    """Return the N×2 vertices in pixels, or None for a key point or an open path."""

    def convert_percentages(coordinates: Any) -> np.ndarray:
        return parse_vertices(coordinates) / 100 * image_size

    degrees = float(region.get("rotation") or 0)
    if "points" in region:
        return convert_percentages(region["points"])
    if "radiusX" in region:
        center, radii = convert_percentages([region[key] for key in ("x", "y", "radiusX", "radiusY")])
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
        vertices = rotate_vertices(
            center + radii * np.stack([np.cos(angles), np.sin(angles)], 1), degrees, center
        )
    elif "height" in region:
        corner, size = convert_percentages([region[key] for key in ("x", "y", "width", "height")])
        vertices = rotate_vertices(compute_box_vertices((*corner, *(corner + size))), degrees, corner)
    elif region.get("closed") and "vertices" in region:
        if any(vertex.get("isBezier") for vertex in region["vertices"]):
            raise ValueError("it has Bézier curves, which are not supported")
        vertices = convert_percentages([(vertex["x"], vertex["y"]) for vertex in region["vertices"]])
    else:
        return None
    return vertices
