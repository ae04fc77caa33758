"""Videos with a box for each frame, as in the Anti-UAV releases."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast, override

from uavseg.data.annotations.antiuav import ANTIUAV_LAYOUT, read_antiuav
from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.recordings import find_certain_overlaps, parse_anti_uav_recording
from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.data.index import DataIndex, Sample
from uavseg.data.labels import LabelCoding, map_class_colors
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.drones import Drones
from uavseg.data.videos import VideoSample
from uavseg.structures import DRONE_CLASSES, Classes


def find_videos(root: Path, report: AnnotationReport) -> list[VideoSample]:
    """List the annotated videos below a directory in the Anti-UAV layout, named by their relative paths.

    Args:
        root: The directory.
        report: Receives the videos without an annotation file.
    """
    sequences: dict[Path, list[FrameAnnotation]] = defaultdict(list)
    for annotation in read_antiuav(FileTree(root), report, all_objects=True):
        path = annotation.source.parent if annotation.frame_index is None else annotation.source
        sequences[path].append(annotation)
    return [
        VideoSample(
            name=Path(os.path.relpath(path, root)).as_posix(),
            image=path,
            mask=path,
            modality=annotations[0].modality,
            annotations=annotations,
        )
        for path, annotations in sequences.items()
    ]


class AntiUav(Layout):
    """Each sample is a whole video. Those outside a split directory belong to train.

    Args:
        stills: A data set in the ``drones`` layout, whose train split is added to the training data.
        **options: The arguments of :class:`Layout`.
    """

    expected_structure = f"ROOT/{{train,val,test}}/, each with {ANTIUAV_LAYOUT}"
    group_kind = "recording"

    def __init__(self, *, stills: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.stills = stills

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        return True  # The videos may be at any depth.

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        return DRONE_CLASSES, LabelCoding(colors=map_class_colors(DRONE_CLASSES), ids=())

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> Mapping[str, Sequence[Sample]]:
        report = AnnotationReport()
        splits = defaultdict(list)
        for video in find_videos(dataset_root, report):
            splits[video.annotations[0].split or "train"].append(video)
        notes += report.format_messages()
        if not splits:
            cause = " ".join([f"{dataset_root} contains no video with boxes.", *notes[:2]])
            raise self.build_not_found_error(cause)
        return splits

    @override
    def describe_overlaps(self, dataset_root: Path, splits: Mapping[str, Sequence[Sample]]) -> list[str]:
        first_frames = [
            replace(cast("VideoSample", video).annotations[0], split=split)
            for split, videos in splits.items()
            for video in videos
        ]
        names = list(find_certain_overlaps(first_frames))
        if not names:
            return []
        return [f"By their names, these recordings are in more than one split: {summarize_items(names)}."]

    @override
    def get_group(self, sample: Sample) -> str | None:
        sequence = cast("VideoSample", sample).annotations[0].sequence
        directory = super().get_group(sample) or sequence
        return parse_anti_uav_recording(sequence) or directory.partition("/")[0]

    @override
    def build_index(self) -> DataIndex:
        stills = None if self.stills is None else Drones(name="drones", root=self.stills).build_index()
        if stills is not None:
            stills = replace(stills, splits={"train": stills.get_split("train")})
        return replace(super().build_index(), has_videos=True, stills=stills)
