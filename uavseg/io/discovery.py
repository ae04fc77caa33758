"""Finding image and video files in directory trees, and classifying them by name."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from uavseg.errors import UserError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".dv", ".f4v", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mxf", ".ogv"}
    | {".m2t", ".m2ts", ".mpeg", ".mpg", ".mts", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".m2v", ".mjpeg", ".mjpg"}  # Streams without a container.
)


@dataclass(frozen=True)
class InputFile:
    """An image or video file.

    Attributes:
        path: The file, as the source specified it.
        base_directory: The ancestor directory that output names are relative to.
    """

    path: Path
    base_directory: Path

    @property
    def relative_path(self) -> Path:
        """The path relative to the base directory."""
        return self.path.relative_to(self.base_directory)


def is_video(path: Path) -> bool:
    """Return whether ``path`` has one of the ``VIDEO_SUFFIXES``, in any case."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_hidden(name: str) -> bool:
    """Return whether ``name`` is a dotfile, or the metadata directory that macOS adds to ZIP archives."""
    return name.startswith(".") or name == "__MACOSX"


def normalize_file_name(name: str) -> str:
    """Return a comparison key without case and Unicode form, which vary between file systems."""
    return unicodedata.normalize("NFC", name).lower()


def find_files(directory: Path) -> list[Path]:
    """Return all non-hidden files below ``directory``, sorted by their path components.

    Symbolic links are followed, except to an ancestor of ``directory`` or to a visited directory.

    Raises:
        UserError: If a directory cannot be listed.
    """
    paths: list[Path] = []
    visited = set(Path(directory).resolve().parents)
    for parent, directory_names, file_names in os.walk(
        directory, onerror=_raise_list_error, followlinks=True
    ):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited:
            directory_names.clear()
            continue
        visited.add(resolved_parent)
        directory_names[:] = sorted(name for name in directory_names if not is_hidden(name))
        paths += (Path(parent, name) for name in file_names if not is_hidden(name))
    return sorted(paths, key=lambda path: path.parts)


def find_images(directory: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the files of :func:`find_files` that have one of ``suffixes``, in any case.

    Args:
        directory: The directory to search recursively.
        suffixes: Lowercase suffixes, including the dot.
    """
    return [path for path in find_files(directory) if path.suffix.lower() in suffixes]


def _raise_list_error(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename}: {error.strerror}. Check the path and its permissions.")
