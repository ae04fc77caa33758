"""Fine-tuning a pretrained student, on pseudo-labels too if there are unlabeled frames."""

from functools import cached_property
from typing import Any, Self

import torch
from torch import nn
from torch.utils.data import Dataset

from mekd.foundation.config import FinetuneLossSettings
from mekd.foundation.copy_paste import CopyPasteCropDataset
from mekd.foundation.semi_supervised import PseudoLabelTask
from mekd.students.timm_backbone import TimmEncoder
from mekd.targets import compute_class_weights
from uavseg.config import Config
from uavseg.data.preparation import PreparedData


class FinetuneTask(PseudoLabelTask):
    """Eq. 6 on recolored and pasted crops, with parts of a pretrained encoder frozen.

    Its layers up to stride 4 have the largest activations, so skipping their backward pass shortens a step
    the most. Its BatchNorm statistics come from more varied images than a few flights have.
    """

    crops: CopyPasteCropDataset

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        if self.settings.freeze_stem and (encoder := self._get_pretrained_encoder()):
            for module in encoder.list_stem_modules():
                module.requires_grad_(False)
        self.train()

    @cached_property
    def settings(self) -> FinetuneLossSettings:
        """The ``loss`` group."""
        return self.config.loss.to_schema(FinetuneLossSettings, "loss")

    def train(self, mode: bool = True) -> Self:
        """Keep the frozen layers in evaluation mode, so that their BatchNorm statistics do not change."""
        super().train(mode)
        if encoder := self._get_pretrained_encoder():
            for module in encoder.list_stem_modules() if self.settings.freeze_stem else ():
                module.eval()
            for module in encoder.backbone.modules() if self.settings.freeze_batch_norm else ():
                if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                    module.eval()
        return self

    def build_train_dataset(self, **options: Any) -> CopyPasteCropDataset:
        """Sample each class with a probability proportional to its weight in the loss."""
        settings = self.settings
        weights = compute_class_weights(torch.from_numpy(self.data.class_pixels), settings.class_smoothing)
        return CopyPasteCropDataset(
            super().build_train_dataset(**options).frames,
            anchor=settings.anchor,
            paste=settings.paste,
            recolor=settings.recolor,
            class_weights=weights.double().numpy(),
            **options | {"distortion": settings.strong_augmentation},
        )

    def get_train_dataset(self) -> Dataset[Any]:
        """Find the pixels to paste before the loader forks, in the pseudo-labeled frames too."""
        frames = self.crops.frames
        if self.pseudo_labeled_frames:
            frames = [*frames, *self.pseudo_labeled_frames]
        self.crops.source_crops = self.crops.build_source_crops(frames)
        return super().get_train_dataset()

    def _get_pretrained_encoder(self) -> TimmEncoder | None:
        encoder = getattr(self.student, "encoder", None)
        is_pretrained = self.config.student.pretrained or self.config.student.init
        return encoder if is_pretrained and isinstance(encoder, TimmEncoder) else None
