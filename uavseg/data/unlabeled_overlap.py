"""Exclusion of the sampled frames of unlabeled videos that are near-identical to a val or test image."""

from collections import Counter
from pathlib import Path

import numpy as np

from uavseg.data import perceptual_hash
from uavseg.data.image_set import CACHE_SUBDIRECTORY, ImageSet, hash_matching_source
from uavseg.data.store import ArrayStore, EntryMetadata, StoredArray
from uavseg.data.unlabeled import UnlabeledData
from uavseg.data.unlabeled_frames import (
    FrameLocation,
    read_frame_in_interval,
    sample_unlabeled_frames,
    select_frame_locations,
)
from uavseg.io.video import VideoReader
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules


def sample_unscored_frames(
    unlabeled: UnlabeledData, cache_dir: Path, *, max_frames: int, megapixels: float
) -> tuple[list[StoredArray], Counter[Path]]:
    """Sample unlabeled frames, and exclude the video frames that match a val or test image.

    Args:
        unlabeled: The files to sample, and the images to compare with.
        cache_dir: The root directory of the cache.
        max_frames: The maximum number of frames, before the exclusion.
        megapixels: The maximum total area of the frames.

    Returns:
        The remaining H×W×3 RGB frames, and the number of excluded frames for each video.
    """
    sampled_frames = sample_unlabeled_frames(
        unlabeled.files, cache_dir, max_frames=max_frames, megapixels=megapixels
    )
    locations = select_frame_locations(unlabeled.files, max_frames)
    matches = _find_matching_frames(locations, unlabeled.evaluation_images)
    remaining_frames = [frame for index, frame in enumerate(sampled_frames) if index not in matches]
    return remaining_frames, Counter(matches.values())


def _find_matching_frames(locations: list[FrameLocation], evaluation_images: ImageSet) -> dict[int, Path]:
    """Return the video of each frame that matches one of ``evaluation_images``, by the frame's index.

    The indices count only frames that can be decoded, like the result of ``sample_unlabeled_frames``.
    """
    store = ArrayStore(Path(evaluation_images.cache_dir, CACHE_SUBDIRECTORY))
    frame_paths: list[Path] = []
    thumbnails: dict[int, np.ndarray] = {}
    for location in show_progress(locations, "Comparing unlabeled frames with val and test"):
        if location.interval is not None:
            thumbnail = _load_thumbnail(location, location.interval, store)
            if not thumbnail.shape[0]:
                continue
            thumbnails[len(frame_paths)] = np.array(thumbnail.open())
        frame_paths.append(location.path)
    if not thumbnails:
        return {}

    frame_indices = list(thumbnails)
    hashes = np.stack([perceptual_hash.compute_hash(thumbnail) for thumbnail in thumbnails.values()])
    neighbors = perceptual_hash.find_candidates(hashes, evaluation_images.hashes)
    candidates = {frame_indices[row]: reference_indices for row, reference_indices in neighbors.items()}
    matches = perceptual_hash.verify_candidates(
        candidates, thumbnails.__getitem__, evaluation_images.read_thumbnail
    )
    return {frame_index: frame_paths[frame_index] for frame_index, _ in matches}


def _load_thumbnail(location: FrameLocation, interval: tuple[float, float], store: ArrayStore) -> StoredArray:
    """Return the cached thumbnail of the uncropped frame, which is empty if the frame cannot be decoded."""

    def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
        frame = read_frame_in_interval(location.path, *interval)
        thumbnail = np.empty(0, np.uint8) if frame is None else perceptual_hash.make_thumbnail(frame)
        return thumbnail, {}

    decoder_key = hash_modules(read_frame_in_interval.__module__, VideoReader.__module__)
    key = hash_json("thumbnail", location.digest, interval, decoder_key, hash_matching_source())
    return store.get_or_compute(key, compute_entry)[0]
