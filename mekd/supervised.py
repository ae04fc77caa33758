"""Training the student alone (Eq. 6)."""

import torch
from torch import Tensor

from mekd.config import SupervisedLossSettings
from mekd.losses import compute_balanced_cross_entropy, compute_segmentation_losses
from mekd.students.base import NetworkOutputs, Student, forward_with_features
from mekd.targets import Targets, compute_class_weights
from uavseg.config import Config
from uavseg.data.preparation import PreparedData
from uavseg.training.task import Batch, Task
from uavseg.training.terms import NetworkOutput, Terms
from uavseg.utils.seed import derive_seed


class SupervisedTask(Task):
    """Class-balanced cross-entropy and Dice loss on the student and on its auxiliary heads.

    Attributes:
        class_weights: (K,) weights of Eq. 7.
        auxiliary: The heads that the student's decoder adds for training, or None.
    """

    class_weights: Tensor

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        self.supervised_settings = config.loss.to_schema(SupervisedLossSettings, "loss")
        weights = compute_class_weights(
            torch.as_tensor(data.class_pixels), self.supervised_settings.class_smoothing
        )
        self.register_buffer("class_weights", weights, persistent=False)
        self.auxiliary = None
        if isinstance(self.student, Student):
            torch.manual_seed(derive_seed(config.seed, "auxiliary"))
            self.auxiliary = self.student.decoder.build_auxiliary_heads(len(weights))

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute Eq. 6."""
        targets = Targets(batch["labels"], self.class_weights)
        return self.compute_supervised_terms(forward_with_features(self.student, images), targets)

    def compute_supervised_terms(self, outputs: NetworkOutputs, targets: Targets) -> Terms:
        """Compute Eq. 6 and the auxiliary heads' losses.

        Args:
            outputs: The student's features and logits.
            targets: The labels of the batch.
        """
        terms = Terms(student=NetworkOutput([outputs.logits], outputs.pyramid))
        cross_entropy, dice = compute_segmentation_losses(outputs.logits, targets)
        terms.add("cross_entropy", cross_entropy, self.supervised_settings.cross_entropy)
        terms.add("dice", dice, self.supervised_settings.dice)
        if self.auxiliary is not None:
            for number, logits in enumerate(self.auxiliary(outputs.features), start=1):
                loss = self._compute_auxiliary_loss(logits, targets, with_dice=self.auxiliary.has_dice_loss)
                terms.add(f"auxiliary_{number}", loss, self.auxiliary.loss_weight)
        return terms

    def _compute_auxiliary_loss(self, logits: Tensor, targets: Targets, *, with_dice: bool) -> Tensor:
        settings = self.supervised_settings
        if not with_dice:
            return settings.cross_entropy * compute_balanced_cross_entropy(logits, targets)
        cross_entropy, dice = compute_segmentation_losses(logits, targets)
        return settings.cross_entropy * cross_entropy + settings.dice * dice
