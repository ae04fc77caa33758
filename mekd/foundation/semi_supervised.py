"""Training on labeled crops, and on crops of unlabeled frames with a teacher's pseudo-labels."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils.data import Dataset

from mekd.foundation.config import PseudoLabelLossSettings
from mekd.foundation.pseudo_labels import MixedCropDataset, PseudoLabeledFrame, compute_pseudo_labels
from mekd.foundation.supervised import StrongAugmentationTask
from uavseg.config import Config, require
from uavseg.data.fingerprint import get_file_digest
from uavseg.data.preparation import PreparedData
from uavseg.data.store import StoredArray
from uavseg.data.unlabeled import find_unlabeled_data
from uavseg.data.unlabeled_overlap import sample_unscored_frames
from uavseg.errors import UserError
from uavseg.runtime.formats import find_model_file
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import load_segmenter
from uavseg.structures import TaskType
from uavseg.training.teacher import load_teacher


class PseudoLabelTask(StrongAugmentationTask):
    """Eq. 6 on every crop. The teacher labels each unlabeled frame once, without augmentation.

    Attributes:
        has_pseudo_labels: Whether the run has both a teacher and unlabeled files.
    """

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        self.sampling = config.loss.to_schema(PseudoLabelLossSettings, "loss").footage
        self.unlabeled = find_unlabeled_data(config.dataset, config.cache_dir)
        self.has_pseudo_labels = config.teacher is not None and bool(self.unlabeled.files)
        if self.has_pseudo_labels:
            load_scene_teacher(config, data)

    @cached_property
    def sampled_frames(self) -> tuple[list[StoredArray], Counter[Path]]:
        """The unlabeled frames to train on, and for each video the count that matched scored images."""
        if not self.has_pseudo_labels:
            return [], Counter()
        limits = self.sampling
        frames, excluded_counts = sample_unscored_frames(
            self.unlabeled, self.config.cache_dir, max_frames=limits.frames, megapixels=limits.megapixels
        )
        if not frames:
            raise UserError(
                f"Every frame sampled from dataset.unlabeled, as from {min(excluded_counts)}, is "
                "near-identical to a val or test image. Training on them would inflate the scores. Give "
                "other videos, or adapt to the val split with dataset.unlabeled=val."
            )
        return frames, excluded_counts

    @cached_property
    def pseudo_labeled_frames(self) -> list[PseudoLabeledFrame]:
        """The sampled frames with the teacher's masks, which are cached on disk."""
        images, _ = self.sampled_frames
        if not images or self.config.teacher is None:
            return []
        cache_dir = self.config.cache_dir
        model_file = find_model_file(self.config.teacher)
        segmenter = load_segmenter(
            model_file, device=self.config.trainer.device, trusted_code=self.config.trusted_code
        )
        return compute_pseudo_labels(segmenter, get_file_digest(model_file, cache_dir), images, cache_dir)

    def describe_data(self) -> str:
        """Return how many unlabeled frames are used, and how they overlap the scored splits."""
        frame_count = len(self.pseudo_labeled_frames)
        if not frame_count:
            return (
                "Training on labeled images alone. Add unlabeled images or videos with dataset.unlabeled=DIR."
            )
        sentences = [
            f"The teacher labels {frame_count:,} frame(s) of {len(self.unlabeled.files):,} unlabeled file(s)."
        ]
        if self.unlabeled.excluded_count:
            sentences.append(
                f"{self.unlabeled.excluded_count:,} image(s) that match val or test images are left out."
            )
        return " ".join([*sentences, *self.describe_unlabeled_overlap()])

    def describe_unlabeled_overlap(self) -> list[str]:
        """Return a sentence for each way in which the unlabeled files overlap the scored splits."""
        _, excluded_counts = self.sampled_frames
        sentences = []
        if self.unlabeled.val_image_count:
            sentences.append(
                f"Trained on {self.unlabeled.val_image_count:,} val images without their labels "
                "(dataset.unlabeled=val), so val scores show adaptation, not held-out accuracy."
            )
        if excluded_counts:
            sentences.append(
                f"{len(excluded_counts):,} unlabeled video(s) show val or test images. "
                f"{excluded_counts.total():,} matching frame(s) were left out, and the rest were used."
            )
        return sentences

    def get_train_dataset(self) -> Dataset[Any]:
        """Mix pseudo-labeled crops into each batch. The teacher runs now, not when the task is built."""
        if not self.pseudo_labeled_frames:
            return self.crops
        count = max(1, int(self.sampling.share * self.config.budget.batch))
        return MixedCropDataset(self.crops, self.pseudo_labeled_frames, pseudo_labeled_count=count)

    def summarize_history(self, history: dict[str, Tensor]) -> dict[str, Any]:
        """Return the counts of unlabeled files and frames, and their overlap with the scored splits."""
        return {
            "unlabeled": {
                "files": len(self.unlabeled.files) if self.has_pseudo_labels else 0,
                "frames": len(self.pseudo_labeled_frames),
                "scored": self.unlabeled.val_image_count,
            },
            "overlap": [*self.data.overlaps, *self.describe_unlabeled_overlap()],
        }


def load_scene_teacher(config: Config, data: PreparedData) -> tuple[nn.Module, ModelInfo]:
    """Return the teacher and its metadata, and refuse one that does not segment the data set's classes."""
    network, info = load_teacher(config, data.classes)
    require(
        info.task is TaskType.SEGMENTATION,
        f"teacher={config.teacher} detects drones, but loss={config.loss.name} needs a model of scenes",
    )
    return network, info
