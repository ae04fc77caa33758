"""Training a video model's locator and classifier together, and calibrating its probabilities."""

from dataclasses import asdict, fields, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from thindyunet.module import check_classes
from thindyunet.video.calibration import calibrate_model
from thindyunet.video.config import VideoLossSettings
from thindyunet.video.crops import VideoCropDataset
from thindyunet.video.network import VideoNetwork
from thindyunet.video.targets import compute_box_loss, compute_center_loss
from uavseg.config import Config, require
from uavseg.data.preparation import PreparedData
from uavseg.evaluation.thresholds import sample_search_indices
from uavseg.runtime.metadata import Calibration
from uavseg.runtime.normalization import normalize_images
from uavseg.training.checkpoint import ValidationResult
from uavseg.training.task import Batch, Task
from uavseg.training.terms import NetworkOutput, Terms
from uavseg.training.validation import list_scored_indices, read_frames


class VideoDetectionTask(Task):
    """Center, box and classification losses. Each validation fits the calibration before it scores."""

    SCORE_ALIASES = ("detection_f1",)

    student: VideoNetwork
    crops: VideoCropDataset

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        check_classes(data)
        require(config.evaluation.feed != "stretched", "loss=video needs evaluation.feed=whole or tiled")
        require(config.evaluation.threshold is not None, "loss=video needs an evaluation.threshold")
        self.settings = config.loss.to_schema(VideoLossSettings, "loss")
        super().__init__(config, data, warmup=warmup)
        require(isinstance(self.student, VideoNetwork), "loss=video needs student=video")

    def build_train_dataset(self, **options: Any) -> VideoCropDataset:
        """Build the crops and patches of the training videos and stills."""
        return VideoCropDataset(self.data, self.config.cache_dir, self.settings, **options)

    def get_train_dataset(self) -> torch.utils.data.Dataset[Any]:
        """Extract the excerpts before the loader forks, and return the dataset."""
        require(
            1 in self.crops.sampler.class_ids,
            "The train split has no frame with a usable drone box. Check the annotation files",
        )
        return self.crops

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute the locator's losses on the crops, and the classifier's on the patches."""
        settings = self.settings
        locations = self.student.locator(images).float()
        patches = normalize_images(batch["patches"].flatten(0, 1), self.info)
        class_logits = self.student.classifier(patches).flatten(1).float()
        class_loss = F.cross_entropy(
            class_logits, batch["patch_classes"].flatten(), label_smoothing=settings.label_smoothing
        )
        terms = Terms(student=NetworkOutput([locations[:, :1]]))
        terms.add("center", compute_center_loss(locations[:, 0], batch["targets"][:, 0]), settings.center)
        terms.add("box", compute_box_loss(locations, batch["targets"]), settings.box)
        terms.add("classification", class_loss, settings.classification)
        return terms

    def on_validation_epoch_start(self) -> None:
        """Fit the calibration. Every rank reads the same frames, so all get the same result."""
        super().on_validation_epoch_start()
        if self.trainer.sanity_checking:
            return
        indices = sample_search_indices(list_scored_indices(self, "val"))
        wrap_frames = self.trainer.datamodule.wrap_frames  # type: ignore[attr-defined]
        frames = wrap_frames(read_frames(self, "val", indices), "Calibrating", len(indices))
        self._set_calibration(calibrate_model(self._scorer.segmenter, frames))
        self._scorer.segmenter.info = self.info

    def get_validation_metrics(self, scores: dict[str, Any]) -> dict[str, float | None]:
        """Return the detection F1, and the calibration with which it was measured."""
        assert self.info.video is not None
        return {"detection_f1": scores["detection"]["f1"], **asdict(self.info.video.calibration)}

    def update_from_validation(self, validations: list[ValidationResult]) -> None:
        """Restore the calibration that the last of ``validations`` fitted."""
        metrics = validations[-1]["figures"]
        self._set_calibration(Calibration(*(metrics[field.name] or 0.0 for field in fields(Calibration))))

    def describe_data(self) -> str:
        """Return the numbers of videos and stills, and the classes."""
        data = self.data
        still_count = len(data.stills if data.videos else data.splits["train"])
        return (
            f"Training on {len(data.videos):,} video(s) and {still_count:,} still(s), "
            f"with the classes {', '.join(data.object_classes)}."
        )

    def _set_calibration(self, calibration: Calibration) -> None:
        assert self.info.video is not None
        self.info = replace(self.info, video=replace(self.info.video, calibration=calibration))
