"""Collects annotated still images, and derives their sequences, clips, order and splits."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from uavseg.data.annotations.file_index import FileTree, ImageFinder
from uavseg.data.annotations.path_names import (
    filter_scene_names,
    get_natural_sort_key,
    is_mask_path,
    parse_modality,
    parse_split,
)
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.split_lists import DeclaredSplits
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation
from uavseg.errors import UserError

MISSING_IMAGE_REASON = "the image is missing"
_FRAME_NUMBER = re.compile(r"[\W_]*\d+\)?$")
_ROBOFLOW_SUFFIX = re.compile(r"_[a-z]+\.rf\.\w+$", re.IGNORECASE)


def parse_image_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return the image size that an annotation states, or None if it is missing or zero.

    Args:
        width: A number, its text, or None.
        height: A number, its text, or None.
    """
    size = (float(width or 0), float(height or 0))
    return size if min(size) > 0 else None


def parse_roboflow_source(stem: str) -> str | None:
    """Return the stem of the image that Roboflow derived a file from, or None for other files."""
    match = _ROBOFLOW_SUFFIX.search(stem)
    return stem[: match.start()] if match else None


def parse_stem_prefix(stem: str) -> str:
    """Return a file stem without its trailing frame number and Roboflow's hash."""
    return _FRAME_NUMBER.sub("", _ROBOFLOW_SUFFIX.sub("", stem))


class StillImageCollector:
    """Collects the images of one source with their boxes.

    Args:
        tree: The files of the source.
        report: Receives the images that no annotation file describes.

    Attributes:
        finder: Resolves annotation files to images.
        frames: The frames added so far, by image path.
    """

    def __init__(self, tree: FileTree, report: AnnotationReport) -> None:
        self.tree = tree
        self.report = report
        self.finder = ImageFinder(tree)
        self.frames: dict[Path, FrameAnnotation] = {}

    def add_image(self, image: Path, annotation_file: Path, boxes: list[AnnotatedBox], **fields: Any) -> None:
        """Add an image with its boxes.

        Args:
            image: The image file.
            annotation_file: The file that describes it.
            boxes: Its objects.
            **fields: Further fields of its :class:`FrameAnnotation`.

        Raises:
            UserError: The image was already added.
        """
        if image in self.frames:
            raise UserError(
                f"{image} is described twice, in {self.frames[image].annotation_file} and in "
                f"{annotation_file}. Remove one of them."
            )
        self.frames[image] = FrameAnnotation(
            image, boxes, sequence="", clip="", annotation_file=annotation_file, **fields
        )

    def list_unannotated_images(self) -> list[Path]:
        """Return the images that have not been added."""
        return [image for image in self.finder.images if image not in self.frames]

    def build_frames(self, declared_splits: DeclaredSplits | None = None) -> list[FrameAnnotation]:
        """Complete the frames and sort them. By default, splits come from directory names and lists."""
        for image in self.list_unannotated_images():
            if not is_mask_path(self.tree.get_directory_names(image)):
                self.report.add_skipped(image, "no annotation file describes the image")
        declared_splits = declared_splits or DeclaredSplits(self.tree, self.finder, {})
        scenes = self._find_scenes()
        frames = sorted(
            self.frames.values(), key=lambda frame: (frame.source.parent, get_natural_sort_key(frame.stem))
        )
        frame_counts: Counter[Path] = Counter()
        for frame in frames:
            directories = self.tree.get_directory_names(frame.source)
            frame.split = frame.split or declared_splits.get_split(frame.source) or parse_split(directories)
            frame.modality = parse_modality(directories)
            _assign_clip(frame, scenes[frame.source], directories)
            frame.position = frame_counts[frame.source.parent]
            frame_counts[frame.source.parent] += 1
        return frames

    def _find_scenes(self) -> dict[Path, tuple[str, ...]]:
        """Return the scene directories of each image, without those that all annotated images share."""
        scenes = {image: filter_scene_names(self.tree.get_directory_names(image)) for image in self.frames}
        annotated_scenes = {scenes[image] for image, frame in self.frames.items() if not frame.is_background}
        common_levels = takewhile(lambda names: len(set(names)) == 1, zip(*annotated_scenes, strict=False))
        prefix = tuple(names[0] for names in common_levels)
        return {
            image: scene[len(prefix) :] if scene[: len(prefix)] == prefix else scene
            for image, scene in scenes.items()
        }


def _assign_clip(frame: FrameAnnotation, scene: Sequence[str], directories: Sequence[str]) -> None:
    """Set the sequence and the clip from the scene directories, or else the clip from the file stem."""
    frame.sequence = "-".join(scene) or "images"
    if scene and not frame.is_background:
        frame.clip = frame.sequence
        directories_below_split = list(takewhile(lambda name: not parse_split([name]), reversed(directories)))
        frame.clip_origin = "directory" if filter_scene_names(directories_below_split) else "dataset"
    else:
        frame.clip = parse_stem_prefix(frame.stem)
        frame.clip_origin = "prefix"
