"""The base class of the distillers, and the types of their inputs and outputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from mekd.layers import resize_tensor
from mekd.losses import convert_to_planar
from mekd.students.base import NetworkOutputs
from mekd.targets import Targets
from uavseg.training.terms import StepScalar

# Each loss and its weight, by the name under which the loss is logged.
type WeightedLosses = dict[str, tuple[Tensor, StepScalar]]

# Excludes a score from a softmax. Unlike −∞, it keeps the softmax finite when all scores are excluded.
MASKED_SCORE = -1e4


@dataclass(frozen=True)
class DistillationInputs:
    """The outputs of both networks for one batch.

    Attributes:
        student: The student's features and logits.
        teacher: The teacher's features and logits.
        targets: Labels of the batch.
        progress: The completed fraction of the run, in [0, 1]. A compiled step passes a 0-d tensor.
    """

    student: NetworkOutputs
    teacher: NetworkOutputs
    targets: Targets
    progress: StepScalar = 0.0

    @property
    def logits(self) -> tuple[Tensor, Tensor]:
        """The student's logits and the teacher's detached logits, both float32 (N, K, H/4, W/4)."""
        size = self.targets.valid_fraction.shape[-2:]
        student_logits = resize_tensor(convert_to_planar(self.student.logits), size)
        teacher_logits = resize_tensor(convert_to_planar(self.teacher.logits.detach()), size)
        return student_logits, teacher_logits

    def get_feature_size(self, stride: int) -> tuple[int, int]:
        """Return (H / stride, W / stride)."""
        _, height, width = self.targets.labels.shape
        return height // stride, width // stride


@dataclass(frozen=True)
class FeatureDimensions:
    """The dimensions from which a distiller sizes its layers and buffers.

    Attributes:
        num_classes: Number of classes K.
        student_channels: Input channels of the student's classifier, or None if it exposes no features.
        teacher_channels: The same for the teacher.
    """

    num_classes: int
    student_channels: int | None
    teacher_channels: int | None


class Distiller(nn.Module, ABC):
    """A distillation method. Its parameters and buffers are trained and saved in checkpoints.

    The constructor of a subclass takes :class:`FeatureDimensions`, then the ``loss.distiller`` settings as
    keyword arguments.

    Attributes:
        reads_features: Whether both networks must expose features, as a ``Student`` does.
    """

    reads_features: ClassVar[bool] = False

    @abstractmethod
    def forward(self, inputs: DistillationInputs) -> WeightedLosses:
        """Compute the float32 losses of a batch, with their weights. Autocast is disabled."""
