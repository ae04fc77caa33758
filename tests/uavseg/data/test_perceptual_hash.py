"""Which images are near-identical, and the search for them."""

import time

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageEnhance

from uavseg.data.perceptual_hash import (
    HASH_LENGTH,
    compute_hash,
    find_candidates,
    is_near_identical,
    make_thumbnail,
    read_thumbnail,
    verify_candidates,
)
from uavseg.data.synthetic.aerial import draw_scene
from uavseg.data.synthetic.drones import draw_drone_scene

EDITS = {
    "none": lambda image: image,
    "half size": lambda image: image.resize((128, 128)),
    "stretched": lambda image: image.resize((640, 360)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    "gamma": lambda image: image.point(lambda level: 255 * (level / 255) ** 0.85),
    "gray": lambda image: image.convert("L"),
    "camera motion": lambda image: image.crop((5, 3, 255, 253)),
}


def match_thumbnails(thumbnails, references):
    hashes = [
        np.stack([compute_hash(thumbnail) for thumbnail in group]) for group in (thumbnails, references)
    ]
    return dict(verify_candidates(find_candidates(*hashes), thumbnails.__getitem__, references.__getitem__))


def draw_sky(x, seed):
    """Draw a static camera's frame: a gradient, a text overlay, sensor noise and a drone of 8×4 pixels."""
    sky = np.linspace(110, 190, 512)[:, None] + np.random.default_rng(seed).normal(0, 2, (512, 640))
    sky = cv2.putText(sky.astype(np.uint8), "CAMERA 1", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    sky[200:204, x : x + 8] = 40
    return make_thumbnail(sky)


@pytest.fixture(scope="module")
def scenes():
    return [draw_scene(256, 0)[0], *(draw_drone_scene(256, seed, thermal=bool(seed))[0] for seed in (0, 1))]


@pytest.mark.parametrize("edit", EDITS)
def test_matching_accepts_edited_jpeg(scenes, tmp_path, edit):
    thumbnails = []
    for scene in scenes:
        EDITS[edit](Image.fromarray(scene)).save(tmp_path / "copy.jpg", quality=70)
        thumbnails.append(read_thumbnail(tmp_path / "copy.jpg"))
    assert match_thumbnails(thumbnails, list(map(make_thumbnail, scenes))) == {0: 0, 1: 1, 2: 2}


def test_read_thumbnail_applies_exif_orientation(scenes, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(scenes[0])).save(tmp_path / "rotated.jpg", exif=exif)
    assert is_near_identical(read_thumbnail(tmp_path / "rotated.jpg"), make_thumbnail(scenes[0]))


@pytest.mark.parametrize("size", [32, 96])
def test_matching_rejects_different_scenes(size):
    thumbnails = [make_thumbnail(draw_drone_scene(size, seed, thermal=True)[0]) for seed in range(100)]
    assert match_thumbnails(thumbnails[:50], thumbnails[50:]) == {}


def test_matching_requires_same_drone_position():
    references = [draw_sky(x, seed=x) for x in range(20, 400, 20)]
    assert match_thumbnails([draw_sky(203, seed=0), draw_sky(500, seed=1)], references) == {0: 9}


def test_matching_rejects_blank_images_and_flat_graphics():
    blank = np.full((64, 64), 90, np.uint8)
    square = blank.copy()
    square[10:30, 10:30] = 200
    assert match_thumbnails([blank, square + 5, blank[:1, :1]], [blank, square]) == {}
    assert is_near_identical(square, square.copy())


def test_find_candidates_scales_to_dense_cluster():
    generator = np.random.default_rng(0)
    references = generator.integers(20, 36, (20_000, HASH_LENGTH), np.int8)
    hashes = references + generator.integers(-1, 2, references.shape, np.int8)
    start = time.process_time()
    candidates = find_candidates(hashes, references)
    assert time.process_time() - start < 10
    assert np.mean([neighbors[0] == index for index, neighbors in candidates.items()]) > 0.99
    assert all(len(set(neighbors)) == len(neighbors) for neighbors in candidates.values())
