"""Training on labels alone under strong augmentation: any student, and DINOv2's head."""

from typing import Any

from torch import Tensor

from mekd.foundation.config import FrozenBackboneLossSettings, StrongAugmentationLossSettings
from mekd.foundation.crops import RepeatedCropDataset
from mekd.foundation.dinov2 import DINOv2Segmenter
from mekd.students.base import NetworkOutputs
from mekd.supervised import SupervisedTask
from mekd.targets import Targets
from uavseg.config import Config, require
from uavseg.data.crops import CropDataset
from uavseg.data.preparation import PreparedData
from uavseg.runtime.normalization import normalize_images
from uavseg.training.task import Batch
from uavseg.training.terms import Terms


class StrongAugmentationTask(SupervisedTask):
    """Eq. 6 on crops with random gamma, tint, haze and blur."""

    def build_train_dataset(self, **options: Any) -> CropDataset:
        """Add the strong augmentations to the default crops."""
        settings = self.config.loss.to_schema(StrongAugmentationLossSettings, "loss")
        return super().build_train_dataset(**options | {"distortion": settings.strong_augmentation})


class FrozenBackboneTask(SupervisedTask):
    """Eq. 6 on DINOv2's head.

    The backbone takes 90% of a step, so each batch serves ``loss.passes`` steps, and its tokens are cached.
    """

    student: DINOv2Segmenter
    crops: RepeatedCropDataset

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        require(
            isinstance(self.student, DINOv2Segmenter),
            f"loss=frozen needs student=dinov2, not student={config.student.name}",
        )
        self.token_cache: dict[int, Tensor] = {}

    def build_train_dataset(self, **options: Any) -> RepeatedCropDataset:
        """Repeat each strongly augmented batch ``loss.passes`` times."""
        settings = self.config.loss.to_schema(FrozenBackboneLossSettings, "loss")
        frames = super().build_train_dataset(**options).frames
        options["distortion"] = settings.strong_augmentation
        return RepeatedCropDataset(frames, passes=settings.passes, **options)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Add the backbone's ``tokens``, and run it only on a batch that is not cached."""
        batch_index = self.crops.get_batch_index(self.batch_index)
        if batch_index not in self.token_cache:
            self.token_cache.pop(batch_index - self.crops.POOL_SIZE, None)
            self.token_cache[batch_index] = self.student.backbone(normalize_images(batch["image"], self.info))
        return batch | {"tokens": self.token_cache[batch_index]}

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute Eq. 6 from the cached tokens."""
        logits = self.student.head(batch["tokens"], images)
        return self.compute_supervised_terms(
            NetworkOutputs([], [], logits), Targets(batch["labels"], self.class_weights)
        )
