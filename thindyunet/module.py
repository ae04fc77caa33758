"""Training a drone detector (section 5.2)."""

from typing import Any

from torch import Tensor

from thindyunet import plateau
from thindyunet.config import DroneLossSettings, PlateauScheduleSettings
from thindyunet.crops import StretchedFrameDataset, TargetedCropDataset
from thindyunet.losses import compute_binary_cross_entropy, compute_dice_loss
from uavseg.config import Config, require
from uavseg.data.crops import CropDataset
from uavseg.data.preparation import PreparedData
from uavseg.errors import UserError
from uavseg.ops.upsampling import upsample_bilinear
from uavseg.structures import BACKGROUND_NAMES, normalize_class_name
from uavseg.training.checkpoint import ValidationResult
from uavseg.training.task import Batch, Task, ValidationDecision
from uavseg.training.terms import NetworkOutput, Terms


def check_classes(data: PreparedData) -> None:
    """Refuse data unless it has two classes, of which the second, the one logit's, is the foreground."""
    if len(data.classes) != 2:
        raise UserError(
            f"A drone detector needs two classes, background and drone, but the data set "
            f"has {len(data.classes)}. Use dataset=drones, or another recipe."
        )
    first, second = data.classes.names
    fraction = data.class_pixels[1] / data.class_pixels.sum()
    if not data.classes.starts_with_background and (
        fraction > 0.5 or normalize_class_name(second) in BACKGROUND_NAMES
    ):
        raise UserError(
            f"A drone model detects the second class of classes.csv, but that is '{second}', which covers "
            f"{fraction:.0%} of the training pixels. Put the row of '{second}' before the row of '{first}'. "
            f"If '{second}' is the target, rename '{first}' to 'background'."
        )


class DroneTask(Task):
    """Dice and cross-entropy losses on one logit.

    The Dice loss on val lowers the learning rate, stops the run and selects the checkpoint.
    """

    SCORE_ALIASES = ("drone_iou", "detection_f1")

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        check_classes(data)
        self.check_evaluation(config)
        require(hasattr(config.schedule, "stop_patience"), f"loss={config.loss.name} needs schedule=plateau")
        super().__init__(config, data, warmup=warmup)
        self.loss_weights = config.loss.to_schema(DroneLossSettings, "loss")
        self.plateau = config.schedule.to_schema(PlateauScheduleSettings, "schedule")
        self.learning_rate_factor = 1.0

    @staticmethod
    def check_evaluation(config: Config) -> None:
        """Refuse ``evaluation`` settings that this task does not support."""
        require(
            config.evaluation.threshold is not None,
            "loss=dice needs an evaluation.threshold, as recipe=thindyunet has",
        )

    def build_train_dataset(self, **options: Any) -> CropDataset:
        """Build whole resized frames for ``evaluation.feed=stretched``, and otherwise crops near drones."""
        frames = self.data.splits["train"]
        focus = self.config.augmentation.focus
        if self.config.evaluation.feed != "stretched":
            return TargetedCropDataset(frames, focus_probability=focus, **options)
        require(
            not focus,
            f"evaluation.feed=stretched trains on whole frames, so augmentation.focus={focus} must be 0",
        )
        return StretchedFrameDataset(frames, **options)

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute the Dice loss and the binary cross-entropy at the labels' resolution."""
        logits = self.student(images)
        labels = batch["labels"]
        if logits.shape[2:] != labels.shape[1:]:
            logits = upsample_bilinear(logits, labels.shape[1:])
        terms = Terms(student=NetworkOutput([logits]))
        terms.add("dice", compute_dice_loss(logits[:, 0], labels), self.loss_weights.dice)
        if self.loss_weights.cross_entropy:
            terms.add(
                "cross_entropy",
                compute_binary_cross_entropy(logits[:, 0], labels),
                self.loss_weights.cross_entropy,
            )
        return terms

    def get_learning_rate(self) -> float:
        """Return the scheduled rate, times ``schedule.factor`` for each plateau so far."""
        return self.learning_rate_factor * super().get_learning_rate()

    def get_validation_metrics(self, scores: dict[str, Any]) -> dict[str, float | None]:
        """Return the Dice loss, the drone IoU and the detection F1."""
        return {
            "dice_loss": scores["dice_loss"] or 0.0,
            "drone_iou": scores["pixels"]["iou"],
            "detection_f1": scores["detection"]["f1"],
        }

    def update_from_validation(self, validations: list[ValidationResult]) -> ValidationDecision:
        """Apply the plateau schedule to the Dice losses on val."""
        losses = [validation["figures"]["dice_loss"] for validation in validations]
        self.learning_rate_factor = plateau.compute_lr_factor(losses, self.plateau)
        return ValidationDecision(
            is_best=plateau.find_best_index(losses) == len(losses) - 1,
            should_stop=plateau.should_stop(losses, self.plateau),
        )

    def describe_data(self) -> str:
        """Return the fraction of the training pixels that drones cover."""
        pixel_counts = self.data.class_pixels
        return f"Drones cover {pixel_counts[1] / pixel_counts.sum():.3%} of the training pixels."
