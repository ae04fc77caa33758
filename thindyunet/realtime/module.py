"""Training a real-time drone detector for few false alarms."""

from dataclasses import replace
from typing import Any

from thindyunet import plateau
from thindyunet.module import DroneTask
from thindyunet.realtime.config import RealtimeLossSettings
from thindyunet.realtime.crops import RealtimeCropDataset
from uavseg.config import Config, require
from uavseg.data.crops import CropDataset
from uavseg.data.preparation import PreparedData
from uavseg.training.checkpoint import ValidationResult
from uavseg.training.task import ValidationDecision


class RealtimeDetectionTask(DroneTask):
    """``DroneTask`` with distractors in the crops. Without a threshold, each validation selects one."""

    # Each loader process decodes every frame, and buffers 1 GiB of them.
    MAX_DEFAULT_WORKERS = 4

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        self.settings = config.loss.to_schema(RealtimeLossSettings, "loss")
        super().__init__(config, data, warmup=warmup)
        self.info = replace(self.info, outline=self.settings.outline)

    @staticmethod
    def check_evaluation(config: Config) -> None:
        """Refuse ``evaluation.feed=stretched``: this task trains at native resolution."""
        require(config.evaluation.feed != "stretched", "loss=finder needs evaluation.feed=whole or tiled")

    def build_train_dataset(self, **options: Any) -> CropDataset:
        """Build crops near drones, with synthetic distractors."""
        return RealtimeCropDataset(
            self.data.splits["train"],
            focus_probability=self.config.augmentation.focus,
            clutter_probability=self.settings.clutter,
            blob_probability=self.settings.smudges,
            pixel_noise_probability=self.settings.specks,
            line_probability=self.settings.stalks,
            invert_probability=self.settings.invert,
            **options,
        )

    def get_validation_metrics(self, scores: dict[str, Any]) -> dict[str, float | None]:
        """Add the threshold with which the scores were measured."""
        return super().get_validation_metrics(scores) | {"threshold": self.info.threshold}

    def update_from_validation(self, validations: list[ValidationResult]) -> ValidationDecision:
        """Also restore the threshold of the best checkpoint, which becomes the model."""
        metrics = [validation["figures"] for validation in validations]
        best_index = plateau.find_best_index([entry["dice_loss"] for entry in metrics])
        self.info = replace(self.info, threshold=metrics[best_index]["threshold"])
        return super().update_from_validation(validations)
