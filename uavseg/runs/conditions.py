"""The conditions to which a revision can be limited, so that it leaves other runs current."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from uavseg.config.schemas import UnlabeledFrameSettings
from uavseg.io.discovery import is_video
from uavseg.runs.components import list_modules, list_project_components
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import IGNORE_INDEX
from uavseg.utils.source import find_identifiers, read_module

if TYPE_CHECKING:
    from uavseg.runs.run import Run

_CPU_NAME = re.compile(r"Intel|EPYC|Ryzen|CPU|Processor|x86|aarch64|arm", re.IGNORECASE)


def synchronizes_timm_norms(run: Run) -> bool:
    """Return whether several GPUs may have trained a network whose BatchNorm layers include an activation."""
    trainer = run.config.trainer
    device = run.read_metrics()["hardware"]["device"] if run.is_finished else trainer.device
    if trainer.devices == 1 or _CPU_NAME.search(device):
        return False
    import torch
    from timm.layers import BatchNormAct2d

    from uavseg.runtime.architectures import build_network

    student = run.config.student
    info = ModelInfo(
        student.architecture, student.options, run.dataset.index.classes, run.config.dataset.name
    )
    with torch.device("meta"):
        network = build_network(info)
    return any(isinstance(layer, BatchNormAct2d) for layer in network.modules())


def customizes_optimization(run: Run) -> bool:
    """Return whether a third-party task has its own optimizer or callbacks."""
    components = [name for name in run.components if name not in list_project_components()]
    sources = filter(None, (read_module(module) for name in components for module in list_modules(name)))
    hooks = {"configure_optimizers", "configure_callbacks"}
    return any(hooks & find_identifiers(source.path) for source in sources)


def has_inverted_foreground(run: Run) -> bool:
    """Return whether a drone model learned the class that covers most of val."""
    if not run.is_finished:
        return False  # the task refuses to resume such a run
    background, foreground = map(sum, run.read_metrics()["val"]["confusion"])
    return foreground > background and not run.dataset.index.classes.starts_with_background


def has_fractional_tolerance(run: Run) -> bool:
    """Return whether the boundary tolerance is a fraction of the diagonal."""
    return 0 < run.config.evaluation.boundary_tolerance < 1


def detects_near_ignored_pixels(run: Run) -> bool:
    """Return whether a detection model is scored on masks that can have ignored pixels."""
    coding = run.dataset.index.coding
    has_ignored_pixels = any(label == IGNORE_INDEX for _, label in (*coding.ids, *coding.colors))
    is_detector = (
        "detection" in run.read_metrics()["val"] if run.is_finished else len(run.dataset.index.classes) == 2
    )
    return has_ignored_pixels and is_detector


def reads_other_pixels(run: Run) -> bool:
    """Return whether a labeled or unlabeled file decodes differently than in releases up to 0.2."""
    from uavseg.data.unlabeled import find_unlabeled_data
    from uavseg.runs.reader_changes import has_media_decoding_changed, has_sample_decoding_changed

    if has_sample_decoding_changed(run.dataset.index, run.config.cache_dir):
        return True
    if "unlabeled" not in run.settings:
        return False
    return has_media_decoding_changed(
        find_unlabeled_data(run.config.dataset, run.config.cache_dir).files.values()
    )


def has_scored_frames_in_videos(run: Run) -> bool:
    """Return whether a sampled frame of an unlabeled video is near-identical to a val or test image."""
    from uavseg.data.unlabeled import find_unlabeled_data
    from uavseg.data.unlabeled_overlap import sample_unscored_frames

    unlabeled = find_unlabeled_data(run.config.dataset, run.config.cache_dir)
    limits: UnlabeledFrameSettings = run.config.loss["footage"]
    if not any(map(is_video, unlabeled.files.values())):
        return False
    _, excluded_counts = sample_unscored_frames(
        unlabeled, run.config.cache_dir, max_frames=limits.frames, megapixels=limits.megapixels
    )
    return bool(excluded_counts)


CONDITIONS: dict[str, Callable[[Run], bool]] = {
    condition.__name__: condition
    for condition in (
        synchronizes_timm_norms,
        customizes_optimization,
        has_inverted_foreground,
        has_fractional_tolerance,
        detects_near_ignored_pixels,
        reads_other_pixels,
        has_scored_frames_in_videos,
    )
}
