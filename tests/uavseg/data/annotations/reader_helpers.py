"""Sample annotations and helpers for the tests of the readers."""

import json

import numpy as np

from uavseg.data.annotations.readers import read_annotations
from uavseg.data.annotations.report import AnnotationReport

BOX = [20, 12, 40, 24]
"""The corners that the sample annotations of every format describe."""
YOLO_ROW = "0 0.375 0.3 0.25 0.2"


def draw_image(*targets, size=(80, 60)):
    """Return a dark RGB image with a bright rectangle at each x, y, width, height."""
    image = np.full((size[1], size[0], 3), 40, np.uint8)
    for x, y, width, height in targets:
        image[y : y + height, x : x + width] = 240
    return image


def read_source(source, box_format, **options):
    report = AnnotationReport()
    frames = read_annotations(source.root, box_format, report, **options)
    return sorted(frames, key=lambda frame: (frame.source, frame.position)), report


def get_corners(frames):
    return [frame.compute_corners(80, 60).round(6).tolist() for frame in frames]


def get_splits(frames):
    return {frame.stem: frame.split for frame in frames}


def encode_coco(file_names, annotations, class_names=("drone",)):
    """Return a COCO file. An annotation is ``BOX`` in the first image, unless it overrides those keys."""
    defaults = {"image_id": 0, "category_id": 1, "bbox": [20, 12, 20, 12]}
    images = [
        {"id": index, "file_name": name, "width": 80, "height": 60} for index, name in enumerate(file_names)
    ]
    return json.dumps(
        {
            "images": images,
            "annotations": [defaults | annotation for annotation in annotations],
            "categories": [{"id": index, "name": name} for index, name in enumerate(class_names, 1)],
        }
    )
