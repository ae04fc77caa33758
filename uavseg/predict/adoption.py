"""Creating the manifest of an output directory that ``uavseg predict`` wrote in release 0.2 or earlier.

Those releases marked each output with a signature inside the file, and named its source only in the records.
"""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES, find_images, is_video
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.io.signatures import has_legacy_signature
from uavseg.io.sources import MASKS_DIRECTORY, OVERLAYS_DIRECTORY
from uavseg.predict.jobs import PREDICT_COMMAND, SUBMISSION_COMMAND, SUBMISSION_FILE
from uavseg.predict.records import AREAS_FILE, AREAS_HEADER, DETECTIONS_FILE, LEGACY_AREAS_HEADER
from uavseg.utils.arrays import count_labels

_AREAS_HEADERS = (AREAS_HEADER, LEGACY_AREAS_HEADER)

type _FramePixelCounts = dict[int, list[int]]
"""The pixel count of each class, by frame index."""
type _SourceRecords = dict[str, dict[str, bytearray]]
"""The record lines, by source label and then by record file."""


def adopt_directory(manifest: OutputManifest) -> None:
    """Add the signed files and the records of a directory to its manifest, if that has no results yet.

    Raises:
        UserError: A record file cannot be parsed.
    """
    directory = manifest.directory
    if manifest.has_results(PREDICT_COMMAND) or manifest.is_listed(AREAS_FILE):
        return
    signed_files = _find_signed_files(directory)
    records, pixel_counts = _read_records(directory)
    source_outputs = _assign_outputs(records, pixel_counts, signed_files)
    areas_header = _read_areas_header(directory / AREAS_FILE)
    if areas_header:
        manifest.add_record(None, AREAS_FILE, areas_header)
    for label, source_records in records.items():
        name, paths = source_outputs[label]
        result = manifest.begin_result(
            SourceResult(PREDICT_COMMAND, _resolve_label(label, directory), name, label=label)
        )
        for path in paths:
            is_edited = _is_mask_edited(directory / path, name, pixel_counts[label])
            manifest.adopt_file(result, path, is_edited=is_edited)
        for path, lines in source_records.items():
            manifest.add_record(result, path, bytes(lines))
    # No record names the source of the remaining files, so they are never replaced.
    for name, paths in signed_files.items():
        result = manifest.begin_result(SourceResult(PREDICT_COMMAND, "", name))
        for path in paths:
            manifest.adopt_file(result, path)
    if areas_header:
        manifest.adopt_file(None, AREAS_FILE)
        has_detections = any(DETECTIONS_FILE in source_records for source_records in records.values())
        if has_detections or _is_empty_file(directory / DETECTIONS_FILE):
            manifest.adopt_file(None, DETECTIONS_FILE)
    if has_legacy_signature(directory / SUBMISSION_FILE):
        result = manifest.begin_result(SourceResult(SUBMISSION_COMMAND, "", SUBMISSION_FILE))
        manifest.adopt_file(result, SUBMISSION_FILE)
    manifest.commit()


def _find_signed_files(directory: Path) -> dict[str, list[str]]:
    """Return the relative paths of the signed masks and overlays, by output name."""
    signed_files: dict[str, list[str]] = defaultdict(list)
    for subdirectory in filter(Path.is_dir, (directory / MASKS_DIRECTORY, directory / OVERLAYS_DIRECTORY)):
        for path in filter(has_legacy_signature, find_images(subdirectory, IMAGE_SUFFIXES | {".mp4"})):
            name = path.relative_to(subdirectory).with_suffix("").as_posix()
            signed_files[name].append(path.relative_to(directory).as_posix())
    return signed_files


def _read_areas_header(path: Path) -> bytes | None:
    """Return the header of any release that a file has, or None. A full disk could leave the file empty."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.readline() or AREAS_HEADER
    return header if header in _AREAS_HEADERS else None


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _read_records(directory: Path) -> tuple[_SourceRecords, dict[str, _FramePixelCounts]]:
    """Return the record lines and the pixel counts of each source, by label."""
    records: _SourceRecords = defaultdict(lambda: defaultdict(bytearray))
    pixel_counts: dict[str, _FramePixelCounts] = defaultdict(lambda: defaultdict(list))
    if not _read_areas_header(directory / AREAS_FILE):
        return records, pixel_counts
    for file_name in (AREAS_FILE, DETECTIONS_FILE):
        try:
            for line in _read_complete_lines(directory / file_name):
                text = line.decode(errors="surrogateescape")
                if file_name == DETECTIONS_FILE:
                    label = str(json.loads(text)["source"])
                else:
                    label, frame_index, _, pixel_count, _, _, *_ = next(csv.reader([text]))
                    label = label.removeprefix("'")
                    pixel_counts[label][int(frame_index)].append(int(pixel_count))
                records[label][file_name] += line
        except (ValueError, LookupError, TypeError, csv.Error) as error:
            raise UserError(
                f"{directory / file_name} was not written by uavseg, or was edited. "
                "Move it, or choose another directory for --out."
            ) from error
    return records, pixel_counts


def _read_complete_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines of a record file, without the header, blank lines or a truncated last line."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n") and line.strip() and line not in _AREAS_HEADERS:
                yield line


def _assign_outputs(
    records: _SourceRecords, pixel_counts: dict[str, _FramePixelCounts], signed_files: dict[str, list[str]]
) -> dict[str, tuple[str, list[str]]]:
    """Return each source's output name and files by label, and remove those files from ``signed_files``.

    A later source overwrote the files of an earlier one with the same name, so the latest has priority.
    """
    sequence_frames: dict[str, list[str]] = defaultdict(list)
    for name in signed_files:
        parent, _, stem = name.rpartition("/")
        if len(stem) >= 6 and stem.isdecimal():
            sequence_frames[parent].append(name)
    source_outputs = {}
    for label in reversed(records):
        is_sequence = is_video(Path(label)) or len(pixel_counts[label]) > 1
        matches = (
            name
            for name in _list_candidate_names(label)
            if name in signed_files or (is_sequence and name in sequence_frames)
        )
        name = next(matches, "")
        paths = []
        if name:
            frame_names = sequence_frames.pop(name, []) if is_sequence else []
            for output_name in (name, *frame_names):
                paths += signed_files.pop(output_name, [])
        source_outputs[label] = name, paths
    return source_outputs


def _list_candidate_names(label: str) -> list[str]:
    """Return each trailing part of a source's path, with and without its suffix, longest first."""
    path = PurePosixPath(Path(label).as_posix())
    subpaths = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
    return list(chain.from_iterable((subpath, subpath.removesuffix(path.suffix)) for subpath in subpaths))


def _resolve_label(label: str, directory: Path) -> str:
    """Return the resolved path of a label's source, or an empty string if it cannot be determined.

    A relative label is resolved only if ``directory`` is below the working directory, which is then
    probably that of the earlier command.
    """
    is_resolvable = Path(label).is_absolute() or directory.resolve().is_relative_to(Path.cwd().resolve())
    return str(Path(label).resolve()) if is_resolvable else ""


def _is_mask_edited(path: Path, name: str, pixel_counts: _FramePixelCounts) -> bool:
    """Return whether a mask's class areas differ from ``areas.csv``. An edit can preserve the signature."""
    is_sequence_frame = not path.with_suffix("").as_posix().endswith(f"/{name}")
    expected_counts = pixel_counts.get(int(path.stem) if is_sequence_frame else 0)
    if not expected_counts or f"/{MASKS_DIRECTORY}/{name}" not in path.absolute().as_posix():
        return False
    try:
        actual_counts = _count_mask_labels(path)
    except Exception:  # An unreadable mask is the result of a failed write, not of an edit.
        return False
    return actual_counts[: len(expected_counts)].tolist() != expected_counts


def _count_mask_labels(path: Path) -> np.ndarray:
    if path.suffix == ".png":
        with Image.open(path) as mask:
            return count_labels(np.asarray(mask))
    import rasterio

    with rasterio.open(path) as mask:
        block_counts = [count_labels(mask.read(1, window=window)) for _, window in mask.block_windows()]
    return np.sum(block_counts, axis=0)
