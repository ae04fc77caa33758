"""Training the student under one frozen teacher, with any distiller (Table 3)."""

from dataclasses import dataclass

import torch
from hydra.utils import get_class
from torch import Tensor, nn

from mekd.distillers.base import DistillationInputs, Distiller, FeatureDimensions
from mekd.distillers.config import DistillerLossSettings
from mekd.students.base import NetworkOutputs, Student, forward_with_features
from mekd.supervised import SupervisedTask
from mekd.targets import Targets
from uavseg.config import Config, require
from uavseg.data.preparation import PreparedData
from uavseg.errors import UserError
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.normalization import normalize_images
from uavseg.training.task import Batch
from uavseg.training.teacher import load_teacher
from uavseg.training.terms import NetworkOutput, Terms
from uavseg.utils.seed import derive_seed


@dataclass(frozen=True)
class FrozenTeacher:
    """A teacher. It is not a module, so checkpoints, the optimizer and ``train()`` do not reach it."""

    network: nn.Module
    info: ModelInfo

    @torch.no_grad()
    def __call__(self, crops: Tensor) -> NetworkOutputs:
        """Run the network on uint8 crops (N, H, W, 3), normalized as it was trained."""
        return forward_with_features(self.network, normalize_images(crops, self.info))

    def move_to(self, device: torch.device) -> None:
        """Move the network to ``device``, in the memory format of training."""
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class DistillerTask(SupervisedTask):
    """Eq. 6, and the terms of ``loss.distiller`` between the student and ``teacher``."""

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        self.settings = config.loss.to_schema(DistillerLossSettings, "loss")
        require(
            not config.warmup_steps,
            f"loss={config.loss.name} has no warm-up, so it needs schedule=single_stage, "
            f"not schedule.warmup={config.schedule.warmup:.3g}",
        )
        self.teacher = FrozenTeacher(*load_teacher(config, data.classes))
        arguments = dict(self.settings.distiller)
        distiller_class = get_class(arguments.pop("_target_"))
        if getattr(distiller_class, "reads_features", False):
            self._check_features("student", self.student, self.info)
            self._check_features("teacher", self.teacher.network, self.teacher.info)
        dimensions = FeatureDimensions(
            len(data.classes),
            _get_feature_channels(self.student),
            _get_feature_channels(self.teacher.network),
        )
        torch.manual_seed(derive_seed(config.seed, "distillation"))
        self.distiller: Distiller = distiller_class(dimensions, **arguments)

    def on_fit_start(self) -> None:
        """Move the teacher to the task's device."""
        self.teacher.move_to(self.device)

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute Eq. 6, and the distiller's terms in float32."""
        targets = Targets(batch["labels"], self.class_weights)
        # The teacher runs first, so that its activations are freed before the student's are stored.
        teacher_output = self.teacher(batch["image"])
        student_output = forward_with_features(self.student, images)
        terms = self.compute_supervised_terms(student_output, targets)
        terms.teacher = NetworkOutput([teacher_output.logits], teacher_output.pyramid)
        progress = self.step_scalars["progress"]
        with torch.autocast(self.device.type, enabled=False):
            losses = self.distiller(DistillationInputs(student_output, teacher_output, targets, progress))
        for name, (loss, weight) in losses.items():
            terms.add(name, loss, weight * self.settings.distillation)
        return terms

    def compute_step_scalars(self) -> dict[str, float]:
        """Return the completed fraction of the run."""
        return {"progress": self.step / self.config.budget.steps}

    def _check_features(self, role: str, network: nn.Module, info: ModelInfo) -> None:
        if not isinstance(network, Student):
            raise UserError(
                f"loss={self.settings.name} requires intermediate features, but the {role} (architecture "
                f"'{info.architecture}') returns only logits. Use a {role} that subclasses "
                "mekd.students.base.Student, or loss=kd, cwd or bpkd."
            )


def _get_feature_channels(network: nn.Module) -> int | None:
    return network.decoder.width if isinstance(network, Student) else None
