"""Near-duplicate detection: a perceptual hash selects candidates, and a pixel comparison verifies them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from uavseg.io.raster import read_image
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress

_THUMBNAIL_SIZE = (160, 128)
_HASH_IMAGE_SIZE = 64
_FREQUENCY_COUNT = 5
HASH_LENGTH = 2 * (_FREQUENCY_COUNT**2 - 1)
_HASH_NORM = 127

_CANDIDATE_COUNT = 6
_MAX_HASH_DISTANCE = 0.8 * _HASH_NORM
_TREE_COUNT = 8
_LEAF_SIZE = 512
_CACHED_THUMBNAIL_COUNT = 1024

# The thresholds of is_near_identical. Differences are in gray levels, and motion is relative to image size.
_MIN_LEVEL_COUNT = 16
_MIN_ARTIFACT_LEVEL_COUNT = 3
_MAX_BRIGHTNESS_CHANGE = 48
_MAX_CONTRAST_RATIO = 1.5
_DETAIL_LEVEL = 4.0
_MIN_DETAIL_CORRELATION = 0.8
_MAX_LOCAL_MOTION = 0.015
_MAX_LOCAL_DIFFERENCE = 3.0
_TEXTURE_TOLERANCE = 4.0
_EDGE_TOLERANCE = 0.5
_ALIGNED_CORRELATION = 0.9
_MIN_ALIGNED_SIZE = 96
_MIN_TEXTURED_FRACTION = 0.15
_MAX_CAMERA_MOTION = 0.05
_FILTER_MARGIN = 4


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Reduce a gray or RGB uint8 image to gray at no more than 160×128, whatever its aspect ratio."""
    gray = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    size = np.minimum(gray.shape[::-1], _THUMBNAIL_SIZE).tolist()
    return cv2.resize(gray, size, interpolation=cv2.INTER_AREA)


def read_thumbnail(path: Path) -> np.ndarray:
    """Read the thumbnail of an image file. An upright JPEG is decoded at reduced size."""
    if path.suffix.lower() in (".jpg", ".jpeg"):
        # read_image reports the cause of any failure.
        with (
            suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError),
            Image.open(path) as file,
        ):
            is_upright = file.getexif().get(ExifTags.Base.Orientation, 1) == 1
            if is_upright and file.draft("L", _THUMBNAIL_SIZE):
                return make_thumbnail(np.asarray(file.convert("L")))
    return make_thumbnail(read_image(path))


def compute_hash(thumbnail: np.ndarray) -> np.ndarray:
    """Return ``HASH_LENGTH`` int8 values, which are all 0 for a blank image.

    They are the lowest DCT coefficients of the brightness and of the saliency, each at a fixed norm. Saliency
    is detail relative to its surroundings: it locates a small object, and so orders the frames of a static
    shot. Keeping values, where pHash keeps signs, makes the hash stable on a sky with coefficients near 0.
    """
    if not np.ptp(thumbnail):
        return np.zeros(HASH_LENGTH, np.int8)
    pixels = cv2.resize(thumbnail.astype(np.float32), (_HASH_IMAGE_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    magnitude = np.abs(_extract_detail(pixels))
    saliency = np.square(magnitude / (cv2.GaussianBlur(magnitude, (0, 0), 4.0) + 1))
    parts = []
    for plane in (pixels, saliency):
        coefficients = cv2.dct(plane)[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT].ravel()[1:]
        parts.append(_HASH_NORM * coefficients / max(float(np.linalg.norm(coefficients)), 1e-6))
    return np.concatenate(parts).round().astype(np.int8)


def find_candidates(hashes: np.ndarray, reference_hashes: np.ndarray) -> dict[int, list[int]]:
    """Find the nearest reference hashes of each hash. Blank references are excluded.

    The search is approximate, in a forest of random projection trees, and takes O(N log N) time. An exact
    search is quadratic on the thousands of similar frames of a static shot.

    Args:
        hashes: N×``HASH_LENGTH`` int8, the queries.
        reference_hashes: M×``HASH_LENGTH`` int8.

    Returns:
        For each query that has references within the maximum distance, their indices, nearest first.
    """
    distinct_hashes, reference_indices = np.unique(reference_hashes, axis=0, return_index=True)
    is_blank = ~distinct_hashes.any(axis=1)
    queries = hashes.astype(np.float32)
    references = distinct_hashes[~is_blank].astype(np.float32)
    if not len(references):
        return {}
    # A pair is encoded as squared distance × reference count + reference, so one sort ranks and deduplicates.
    limit = int(_MAX_HASH_DISTANCE**2) * len(references)
    nearest = np.full((len(queries), _CANDIDATE_COUNT), limit, np.int64)
    generator = np.random.default_rng(0)
    for _ in range(_TREE_COUNT if len(references) > _LEAF_SIZE else 1):
        for rows, columns in _partition_points(queries, references, generator):
            distances = _compute_squared_distances(queries[rows], references[columns])
            pairs = np.hstack([nearest[rows], distances.astype(np.int64) * len(references) + columns])
            pairs.sort(axis=1)
            pairs = pairs[:, : 2 * _CANDIDATE_COUNT]
            pairs[:, 1:][np.diff(pairs, axis=1) == 0] = limit
            nearest[rows] = np.sort(pairs, axis=1)[:, :_CANDIDATE_COUNT]
    neighbors = reference_indices[~is_blank][nearest % len(references)]
    is_near = nearest < limit
    return {
        index: neighbors[index, is_near[index]].tolist() for index in np.flatnonzero(is_near[:, 0]).tolist()
    }


def _compute_squared_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    squared_norms = np.square(queries).sum(axis=1)[:, None] + np.square(references).sum(axis=1)
    return squared_norms - 2 * queries @ references.T


def _partition_points(
    queries: np.ndarray, references: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of the queries and references in each leaf of one random projection tree."""
    nodes = [(np.arange(len(queries)), np.arange(len(references)))]
    while nodes:
        rows, columns = nodes.pop()
        if len(columns) <= _LEAF_SIZE:
            for start in range(0, len(rows), _LEAF_SIZE):
                yield rows[start : start + _LEAF_SIZE], columns
        elif len(rows):
            direction = np.subtract(*references[generator.choice(columns, 2, replace=False)])
            projections = references[columns] @ direction
            order = np.argsort(projections, kind="stable")
            middle = len(columns) // 2
            is_left = queries[rows] @ direction < projections[order[middle - 1 : middle + 1]].mean()
            nodes.append((rows[is_left], columns[order[:middle]]))
            nodes.append((rows[~is_left], columns[order[middle:]]))


def verify_candidates(
    candidates: dict[int, list[int]],
    load_thumbnail: Callable[[int], np.ndarray],
    load_reference: Callable[[int], np.ndarray],
) -> Iterator[tuple[int, int]]:
    """Compare each image with its candidates pixel by pixel.

    Args:
        candidates: The result of :func:`find_candidates`.
        load_thumbnail: Returns the thumbnail for a key of ``candidates``.
        load_reference: Returns the thumbnail for a reference index.

    Yields:
        The index of each image that has a near-identical candidate, and the index of the first such one.
    """
    load_reference = lru_cache(_CACHED_THUMBNAIL_COUNT)(load_reference)

    def find_match(index: int) -> int | None:
        thumbnail = load_thumbnail(index)
        for reference_index in candidates[index]:
            if is_near_identical(thumbnail, load_reference(reference_index)):
                return reference_index
        return None

    matches = show_progress(map_threads(find_match, candidates), "Comparing similar images", len(candidates))
    for index, match in zip(candidates, matches, strict=True):
        if match is not None:
            yield index, match


def is_near_identical(first: np.ndarray, second: np.ndarray) -> bool:
    """Decide whether two thumbnails show the same frame.

    They may differ in encoding, size, brightness and contrast, and by the motion between adjacent video
    frames. They do not match if one shows an object at a position where the other has none.

    Args:
        first: A uint8 gray image from :func:`make_thumbnail`.
        second: Another, of any size.
    """
    min_level_count, max_level_count = sorted(len(np.unique(image)) for image in (first, second))
    if max_level_count < min(_MIN_LEVEL_COUNT, min_level_count + _MIN_ARTIFACT_LEVEL_COUNT):
        # Flat graphics resemble each other by chance. A lossy copy of one has more levels, from its ringing.
        return bool(np.ptp(first)) and np.array_equal(first, second)
    size = np.minimum(first.shape, second.shape)[::-1].tolist()
    first = cv2.resize(first.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    second = cv2.resize(second.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    min_contrast, max_contrast = sorted((first.std(), second.std()))
    brightness_change = abs(first.mean() - second.mean())
    if max_contrast >= _MAX_CONTRAST_RATIO * min_contrast or brightness_change > _MAX_BRIGHTNESS_CHANGE:
        return False
    first = _extract_detail(first) * (max_contrast / first.std())
    second = _extract_detail(second) * (max_contrast / second.std())
    if _has_same_detail(first, second):
        return True
    if _correlate_detail(first, second) > _ALIGNED_CORRELATION:
        return False
    # Aligning a single object on a uniform background would match it at any position.
    if min(size) < _MIN_ALIGNED_SIZE or np.mean(np.abs(first) > _DETAIL_LEVEL) < _MIN_TEXTURED_FRACTION:
        return False
    aligned_images = _align_images(first, second)
    return aligned_images is not None and _has_same_detail(*aligned_images)


def _extract_detail(pixels: np.ndarray) -> np.ndarray:
    """Band-pass filter an image, to remove sensor noise, compression artifacts and illumination."""
    return cv2.GaussianBlur(pixels, (0, 0), 0.7) - cv2.GaussianBlur(pixels, (0, 0), 3.0)


def _align_images(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the area that two images share under a small affine transform, or None if there is none."""
    size = np.array(first.shape[::-1])
    shift, _ = cv2.phaseCorrelate(first.copy(), second.copy())
    if not (np.abs(shift) <= _MAX_CAMERA_MOTION * size).all():
        return None
    transform = np.column_stack([np.eye(2), shift]).astype(np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    try:
        transform = np.asarray(cv2.findTransformECC(first, second, transform, cv2.MOTION_AFFINE, criteria)[1])
    except cv2.error:  # It did not converge.
        return None
    corners = size * np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    motion = np.abs(corners @ transform[:, :2].T + transform[:, 2] - corners).max(axis=0)
    if not (motion <= _MAX_CAMERA_MOTION * size).all():
        return None
    warped = cv2.warpAffine(second, transform, size.tolist(), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    left, top = motion.astype(int) + _FILTER_MARGIN
    return first[top:-top, left:-left], warped[top:-top, left:-left]


def _correlate_detail(first: np.ndarray, second: np.ndarray) -> float:
    # Saturation keeps a few strong edges, such as a camera's text overlay, from dominating the correlation.
    first = np.tanh(first / _DETAIL_LEVEL)
    second = np.tanh(second / _DETAIL_LEVEL)
    norm = np.sqrt(np.square(first).sum() * np.square(second).sum())
    return float((first * second).sum() / norm) if norm else 0.0


def _has_same_detail(first: np.ndarray, second: np.ndarray) -> bool:
    """Decide whether two band-passed images correlate, and each has every local extremum of the other."""
    if _correlate_detail(first, second) < _MIN_DETAIL_CORRELATION:
        return False
    radius = int(_MAX_LOCAL_MOTION * max(first.shape))
    window = np.ones((2 * radius + 1,) * 2, np.uint8)
    tolerance = _MAX_LOCAL_DIFFERENCE + _TEXTURE_TOLERANCE * np.median(np.abs(first))
    for image, other in ((first, second), (second, first)):
        local_min = cv2.erode(other, window)
        local_max = cv2.dilate(other, window)
        excess = np.maximum(image - local_max, local_min - image)
        if (excess > tolerance + _EDGE_TOLERANCE * np.maximum(local_max, -local_min)).any():
            return False
    return True
