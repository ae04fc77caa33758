"""Content hashes of files and data sets."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from uavseg.data.clips import ClipSamples
from uavseg.data.index import DataIndex, Sample
from uavseg.data.labels import LabelCoding
from uavseg.data.videos import VideoSample
from uavseg.errors import UserError
from uavseg.utils.console import show_progress
from uavseg.utils.files import write_text
from uavseg.utils.hashing import hash_file, hash_json

_DIGEST_DIRECTORY = "digests-v1"
_DIGEST_LENGTH = 64

MTIME_RESOLUTION_SECONDS = 2.0
"""The coarsest timestamp resolution of a file system. A newer file could change and keep its timestamp."""


def get_file_digest(path: Path, cache_dir: Path) -> str:
    """Return the SHA-256 of a file in hexadecimal, cached until its inode, size or timestamps change.

    Args:
        path: The file to hash.
        cache_dir: The root directory of the cache. If it is not writable, the digest is not cached.

    Raises:
        UserError: The file is unreadable.
    """
    path = Path(path)
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Check the file and its permissions."
        ) from error
    # The inode is needed because extracted files often have equal sizes and timestamps, and on Windows a
    # rename changes neither.
    file_state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    key = hash_json(os.fspath(path.absolute()), *file_state)
    digest_path = Path(cache_dir, _DIGEST_DIRECTORY, key[:2], key[2:32])
    with suppress(OSError, ValueError):
        digest = digest_path.read_text(encoding="ascii")
        if len(digest) == _DIGEST_LENGTH:
            return digest

    is_cacheable = abs(time.time() - status.st_mtime) > MTIME_RESOLUTION_SECONDS
    digest = hash_file(path).hex()
    if is_cacheable:
        with suppress(OSError):
            write_text(digest_path, digest)
    return digest


def get_label_digest(sample: Sample, cache_dir: Path) -> str:
    """Return the digest of a sample's label source, or of its mask file if it has none.

    Args:
        sample: The sample.
        cache_dir: The root directory of the cache of file digests.
    """
    if sample.label_source is not None:
        return sample.label_source.compute_digest(cache_dir)
    return get_file_digest(sample.mask, cache_dir)


def get_video_digest(video: VideoSample, cache_dir: Path) -> str:
    """Hash the content of a video's files, and its boxes.

    Args:
        video: The video.
        cache_dir: The root directory of the cache of file digests.
    """
    paths = dict.fromkeys(frame.source for frame in video.annotations)
    boxes = [[str(box) for box in map(tuple, frame.boxes)] for frame in video.annotations]
    return hash_json([get_file_digest(path, cache_dir) for path in paths], boxes)


def hash_label_coding(coding: LabelCoding) -> str:
    """Hash the mapping from mask values to class ids, independently of the order of its entries."""
    return hash_json(sorted(coding.colors), sorted(coding.ids), coding.palette_holds_ids)


def compute_fingerprint(index: DataIndex, cache_dir: Path) -> str:
    """Hash the classes and the content, split and order of the files, but not their paths.

    The result is part of run names, so it must stay the same between releases.

    Args:
        index: The data set.
        cache_dir: The root directory of the cache of file digests.
    """
    splits = {split: _list_split_digests(samples, cache_dir) for split, samples in index.splits.items()}
    if index.stills is not None:
        splits["stills"] = [compute_fingerprint(index.stills, cache_dir)]
    return hash_json(asdict(index.classes), hash_label_coding(index.coding), splits)


def _list_split_digests(samples: Sequence[Sample], cache_dir: Path) -> list[Any]:
    if isinstance(samples, ClipSamples):
        box_digest = None if samples.box_file is None else get_file_digest(samples.box_file.path, cache_dir)
        clips = show_progress(samples.clips, "Hashing")
        return [box_digest, *((clip.modality, clip.hash_content(cache_dir)) for clip in clips)]
    if samples and isinstance(samples[0], VideoSample):
        videos = show_progress(cast("Sequence[VideoSample]", samples), "Hashing")
        return [(video.modality, get_video_digest(video, cache_dir)) for video in videos]
    return [
        (sample.image_digest or get_file_digest(sample.image, cache_dir), get_label_digest(sample, cache_dir))
        for sample in samples
    ]
