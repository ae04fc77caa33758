"""Sources for ``uavseg predict``, and readers of the outputs that it writes to ``out/``."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import rasterio
from PIL import Image
from rasterio.transform import from_origin

from uavseg.structures import Classes

DRONE_MODEL = {"classes": Classes(("background", "drone"), ((0, 0, 0), (255, 0, 0))), "threshold": 0.5}
GEOREFERENCE = {"crs": "EPSG:32633", "transform": from_origin(500_000, 5_000_000, 0.1, 0.1)}


def draw_scene(frame_index=0):
    """Return a green image with a red square that moves 4 pixels per frame."""
    image = np.full((49, 75, 3), (0, 250, 0), np.uint8)
    image[16:32, 4 * frame_index + 8 : 4 * frame_index + 24] = 250, 0, 0
    return image


def draw_terrain(height, width):
    coarse = np.random.default_rng(0).integers(20, 236, (height // 16 + 2, width // 16 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height))


def write_geotiff(pixels, name="a.tif", **options):
    height, width, band_count = pixels.shape
    with rasterio.open(name, "w", "GTiff", width, height, band_count, dtype=pixels.dtype, **options) as file:
        file.write(pixels.transpose(2, 0, 1))


def write_image(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_scene()).save(name)


def write_video(name, rate=Fraction(30000, 1001), timestamps=range(6)):
    with av.open(name, "w") as container:
        stream = container.add_stream("png", rate, height=49, width=75, pix_fmt="rgb24")
        for frame_index, timestamp in enumerate(timestamps):
            frame = av.VideoFrame.from_ndarray(draw_scene(frame_index))
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def list_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and ".uavseg" not in path.parts)
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def read_areas():
    return list(csv.DictReader(Path("out/areas.csv").read_text().splitlines()))


def read_detections():
    return [json.loads(line) for line in Path("out/detections.jsonl").read_text().splitlines()]
