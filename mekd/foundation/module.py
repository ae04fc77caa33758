"""A trained DINOv2 in place of MEKD's experts."""

from torch import Tensor

from mekd.distillation import Distillation
from mekd.distillers.module import FrozenTeacher
from mekd.foundation.config import FoundationLossSettings
from mekd.foundation.semi_supervised import PseudoLabelTask, load_scene_teacher
from mekd.layers import resize_tensor
from mekd.priors import Priors
from mekd.students.base import forward_with_features
from mekd.targets import Targets
from uavseg.config import Config, require
from uavseg.data.preparation import PreparedData
from uavseg.training.task import Batch
from uavseg.training.terms import NetworkOutput, Terms


class FoundationTask(PseudoLabelTask):
    """Eq. 6 with pseudo-labels. Without unlabeled frames, the teacher runs on each batch for Eq. 43."""

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        require(
            not config.warmup_steps,
            f"expert=dinov2 has no warm-up, so schedule.warmup={config.schedule.warmup:.3g} must be 0",
        )
        self.settings = config.loss.to_schema(FoundationLossSettings, "loss")
        if not self.has_pseudo_labels:
            self.teacher = FrozenTeacher(*load_scene_teacher(config, data))
            self.distillation = Distillation(settings=self.settings.distill)

    def on_fit_start(self) -> None:
        """Move the teacher to the task's device, if it runs at each step."""
        if not self.has_pseudo_labels:
            self.teacher.move_to(self.device)

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute Eq. 6, and the logit and boundary terms of Eq. 43 if the teacher runs."""
        if self.has_pseudo_labels:
            return super().losses(images, batch)
        targets = Targets(batch["labels"], self.class_weights)
        teacher_logits = [resize_tensor(self.teacher(batch["image"]).logits, targets.soft_labels.shape[-2:])]
        student_output = forward_with_features(self.student, images)
        terms = self.compute_supervised_terms(student_output, targets)
        terms.teacher = NetworkOutput(teacher_logits)
        priors = Priors(targets, batch["small"], self.settings.priors)
        terms.extend(self.distillation.distill_logits(student_output.logits, teacher_logits, priors))
        return terms
