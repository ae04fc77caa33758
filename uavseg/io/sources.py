"""Expanding command-line sources (files, directories, globs and URLs) to input files and a live source."""

import glob
import logging
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES, VIDEO_SUFFIXES, InputFile, find_files
from uavseg.io.manifest import MANIFEST_FILE
from uavseg.io.signatures import has_legacy_signature
from uavseg.io.urls import is_live_source, redact_url, resolve_address

logger = logging.getLogger(__name__)

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
MASKS_DIRECTORY = "masks"
OVERLAYS_DIRECTORY = "overlays"
CONFIDENCE_DIRECTORY = "confidence"
POLYGONS_DIRECTORY = "polygons"
MOT_DIRECTORY = "mot"
_RASTER_DIRECTORIES = (MASKS_DIRECTORY, OVERLAYS_DIRECTORY, CONFIDENCE_DIRECTORY)
# Files that cameras, editors and GIS programs write next to images and videos. They are skipped silently.
_SIDECAR_SUFFIXES = frozenset({
    ".bin", ".ckpt", ".csv", ".db", ".html", ".ini", ".jgw", ".json", ".jsonl", ".log", ".lrf", ".lrv", ".md",
    ".mrk", ".msk", ".nav", ".obs", ".onnx", ".ovr", ".pdf", ".pgw", ".prj", ".py", ".safetensors", ".srt",
    ".tfw", ".thm", ".tifw", ".txt", ".wld", ".xml", ".xmp", ".yaml", ".yml", ".zip",
    ".cpg", ".dbf", ".geojson", ".gpkg", ".qgz", ".qml", ".shp", ".shx",
})  # fmt: skip
_WILDCARD_PATTERN = re.compile(r"[*?\[]")
_MAX_REPORTED_SUFFIXES = 10


def find_sources(sources: list[str]) -> tuple[list[InputFile], str | None]:
    """Return the input files of ``sources``, and the address of the camera or stream among them, if any.

    Raises:
        UserError: If there is more than one live source, or a source is invalid.
    """
    sources = [resolve_address(source) for source in sources]
    live_sources = [source for source in sources if is_live_source(source)]
    if len(live_sources) > 1:
        raise UserError(
            f"A command reads one camera or stream, but {len(live_sources)} were given. "
            "Start a command for each, with its own --out."
        )
    file_sources = [source for source in sources if source not in live_sources]
    inputs = find_inputs(file_sources) if file_sources else []
    return inputs, live_sources[0] if live_sources else None


def find_inputs(sources: Iterable[str]) -> list[InputFile]:
    """Expand files, directories and globs to unique input files, in the order given.

    Images that ``predict`` wrote are excluded.

    Raises:
        UserError: If a source does not exist or matches no image or video, or all files are excluded.
    """
    inputs: dict[Path, InputFile] = {}
    is_output_directory = cache(_is_output_directory)
    for source in sources:
        base_directory, paths = _expand_source(source)
        if not paths:
            raise UserError(
                f"{redact_url(source)} holds no images or videos. "
                f"Supported suffixes: {', '.join(sorted(MEDIA_SUFFIXES))}."
            )
        for path in paths:
            if not is_output_directory(path.parent.absolute()) and not has_legacy_signature(path):
                inputs.setdefault(path.resolve(), InputFile(path, base_directory))
    if not inputs:
        raise UserError(
            "The sources hold only masks and overlays that uavseg wrote. Give the original images."
        )
    return list(inputs.values())


def _is_output_directory(directory: Path) -> bool:
    """Return whether ``directory`` is, or is inside, a directory of images that ``predict`` wrote."""
    resolved = directory.resolve()
    return any(
        ancestor.name in _RASTER_DIRECTORIES and (ancestor.parent / MANIFEST_FILE).exists()
        for ancestor in (resolved, *resolved.parents)
    )


def _find_media_files(directory: Path) -> list[Path]:
    """Return the images and videos below ``directory``, and log the suffixes of unexpected files."""
    paths = find_files(directory)
    known_suffixes = MEDIA_SUFFIXES | _SIDECAR_SUFFIXES | {""}
    unknown_paths = [path for path in paths if path.suffix.lower() not in known_suffixes]
    if unknown_paths:
        suffixes = sorted({path.suffix.lower() for path in unknown_paths})[:_MAX_REPORTED_SUFFIXES]
        logger.info(
            f"Left out {len(unknown_paths):,} file(s) of unknown types in {directory}: {', '.join(suffixes)}."
        )
    return [path for path in paths if path.suffix.lower() in MEDIA_SUFFIXES]


def _expand_source(source: str) -> tuple[Path, list[Path]]:
    """Return the base directory and the media files of a file, directory or glob."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path, _find_media_files(path)
    if path.is_file():
        return path.parent, [path]
    if not _WILDCARD_PATTERN.search(source):
        raise UserError(
            f"{redact_url(source)} does not exist. Give an image, a video, a directory, a glob such as "
            "'flight/*.jpg', camera:0 or rtsp://HOST/PATH."
        )
    # An existing directory is matched literally, even if its name has wildcards, as "vol [1]" does.
    base_directory = next((parent for parent in path.parents if parent.is_dir()), Path(path.anchor))
    pattern = Path(glob.escape(str(base_directory)), path.relative_to(base_directory))
    paths = []
    # Unlike Path.glob, glob.glob accepts absolute patterns and skips hidden files, as a shell does.
    for match in map(Path, sorted(glob.glob(str(pattern), recursive=True))):  # noqa: PTH207
        if ".." in match.relative_to(base_directory).parts:
            raise UserError(f"{source} has '..' after a wildcard. Write the pattern without it.")
        if match.is_dir():
            paths += _find_media_files(match)
        elif match.suffix.lower() in MEDIA_SUFFIXES:
            paths.append(match)
    return base_directory, paths
