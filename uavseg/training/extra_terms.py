"""The loss terms that ``loss.terms`` adds to any task."""

import inspect
from collections.abc import Sequence

import torch
from hydra.utils import get_object
from torch import Tensor, nn

from uavseg.config import Config
from uavseg.errors import UserError, wrap_config_errors
from uavseg.ops.upsampling import upsample_bilinear
from uavseg.training.terms import NetworkOutput, Terms
from uavseg.utils.seed import derive_seed


class LossInputs:
    """The argument of a term in ``loss.terms``."""

    teacher: LossInputs | None
    """The teacher's ``logits`` and ``features``, without gradients. None in a recipe without a teacher."""

    def __init__(self, output: NetworkOutput, labels: Tensor, teacher: LossInputs | None = None) -> None:
        self._output = output
        self._labels = labels
        self.teacher = teacher
        # Each is computed on first access. The compiler cannot trace functools.cached_property.
        self._logits: Tensor | None = None
        self._features: list[Tensor] | None = None

    @property
    def logits(self) -> Tensor:
        """float32 (N, K, H, W), at the resolution of the labels. Several experts give their mean."""
        if self._logits is None:
            logits = torch.stack([head.float() for head in self._output.head_logits]).mean(dim=0)
            self._logits = upsample_bilinear(logits, self._labels.shape[1:])
        return self._logits

    @property
    def features(self) -> Sequence[Tensor]:
        """float32 feature maps (N, C, h, w): a network's pyramid, finest first, or one for each expert."""
        if self._features is None:
            self._features = [features.float() for features in self._output.features]
        return self._features

    @property
    def labels(self) -> Tensor:
        """int64 class ids (N, H, W), in which 255 is ignored."""
        return self._labels.long()


class ExtraTerms(nn.ModuleDict):
    """The modules of ``loss.terms`` that act in one stage, by name. Their parameters are trained.

    Args:
        config: The run's settings.
        student: A constructor with a ``channels`` parameter gets those of its feature pyramid.
        num_classes: Passed to a constructor that has this parameter.
        warmup: Whether the stage is the warm-up, which omits the terms with ``after_warmup``.
    """

    def __init__(self, config: Config, student: nn.Module, num_classes: int, *, warmup: bool) -> None:
        super().__init__()
        self.term_weights: dict[str, float] = {}
        channels = tuple(getattr(getattr(student, "encoder", None), "channels", ()))
        available = {"num_classes": num_classes, "channels": channels}
        for name, settings in sorted(config.loss.extra_terms.items()):
            if settings.weight == 0 or (warmup and settings.after_warmup):
                continue
            # The term must not advance the generator from which the task's own modules are initialized.
            with torch.random.fork_rng(devices=[]), wrap_config_errors("loss term", f"loss.terms.{name}.*"):
                torch.manual_seed(derive_seed(config.seed, "term", name))
                term_class = get_object(settings._target_)
                parameters = inspect.signature(term_class).parameters
                arguments = {key: value for key, value in available.items() if key in parameters}
                self[name] = term_class(**arguments | settings.options)
            self.term_weights[name] = settings.weight

    def add_to(self, terms: Terms, labels: Tensor) -> None:
        """Compute each term in float32, and add it.

        Args:
            terms: The task's own terms, with the outputs that they were computed from.
            labels: uint8 class ids (N, H, W).
        """
        if not self:
            return
        if terms.student is None:
            raise UserError(
                "loss.terms needs the student's outputs, but this task does not provide them. In its "
                "losses(), set terms.student = NetworkOutput([logits], features)."
            )
        teacher = None if terms.teacher is None else LossInputs(terms.teacher.detach(), labels)
        inputs = LossInputs(terms.student, labels, teacher)
        for name, term in self.items():
            if f"loss/{name}" in terms.logged or name == "total":
                raise UserError(f"loss.terms.{name} has the name of one of the task's own terms. Rename it.")
            with torch.autocast(labels.device.type, enabled=False):
                loss = term(inputs)
            if not isinstance(loss, Tensor) or loss.ndim != 0:
                actual = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
                raise UserError(f"loss.terms.{name} must return a scalar tensor, but returned {actual}.")
            terms.add(name, loss, self.term_weights[name])
