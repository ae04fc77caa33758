"""The distillation terms of Eq. 43 and the modules that only they use: router, gate and adapters."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd import losses
from mekd.config import DistillationSettings
from mekd.experts.ensemble import EnsembleOutput
from mekd.layers import resize_tensor
from mekd.priors import Priors
from mekd.routing import ExpertRouter, ReliabilityGate, fuse_features, fuse_logits
from mekd.targets import Targets, compute_weighted_mean
from uavseg.training.terms import StepScalar, Terms


@torch.no_grad()
def compute_feature_similarity(features: Tensor, reference: Tensor, targets: Targets) -> Tensor:
    """Compute the mean cosine similarity over channels at the labeled positions (Table 10).

    Args:
        features: (N, C, h, w).
        reference: (N, C, h', w'). It is resized to ``features``.
        targets: Labels of the batch.
    """
    size = features.shape[-2:]
    cosines = F.cosine_similarity(features.float(), resize_tensor(reference.float(), size), dim=1)[:, None]
    return compute_weighted_mean(cosines, resize_tensor(targets.valid_fraction, size))


def build_adapter(in_channels: int, out_channels: int, *, normalize: bool) -> nn.Module:
    """Build the 1×1 convolution that maps a student's feature to the experts' (Eq. 37).

    Args:
        in_channels: Channels of the student's feature.
        out_channels: Channels of the experts' features.
        normalize: Standardize the input, and start from zero weights. A pretrained feature can have any
            scale, and the error of a random adapter would then train the encoder to shrink it.
    """
    convolution = nn.Conv2d(in_channels, out_channels, 1)
    if not normalize:
        return convolution
    for parameter in convolution.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.BatchNorm2d(in_channels, affine=False, track_running_stats=False), convolution)


class Distillation(nn.Module):
    """Distills the experts' outputs into a student. No gradient reaches the experts.

    Call the module for experts with features, and :meth:`distill_logits` for experts that have only logits.
    The latter needs only ``settings``.

    Args:
        channels: Channels of the student's feature pyramid, at strides 4, 8, 16 and 32.
        num_experts: Number of experts E. With one, there is no router.
        expert_channels: Channels of each expert's features.
        settings: The ``loss.distill`` settings. A term whose weight is 0 is not computed.
    """

    def __init__(
        self,
        channels: Sequence[int] = (),
        *,
        num_experts: int = 1,
        expert_channels: int = 0,
        settings: DistillationSettings,
    ) -> None:
        super().__init__()
        self.settings = settings
        adapted_channels = channels[1:] if settings.feature else ()
        self.adapters = nn.ModuleList(
            build_adapter(in_channels, expert_channels, normalize=settings.normalize_adapters)
            for in_channels in adapted_channels
        )
        self.router = (
            ExpertRouter(num_experts, expert_channels) if settings.routing and num_experts > 1 else None
        )
        self.gate = None
        if settings.gates:
            self.gate = ReliabilityGate(
                consistency_temperature=settings.consistency_temperature,
                confidence_temperature=settings.confidence_temperature,
                quantile=settings.threshold_quantile,
                momentum=settings.threshold_momentum,
            )

    def forward(
        self,
        pyramid: Sequence[Tensor],
        student_logits: Tensor,
        ensemble_output: EnsembleOutput,
        priors: Priors,
        *,
        ramp: StepScalar = 1.0,
        uncertainty_weight: StepScalar = 1.0,
    ) -> Terms:
        """Compute the routing, logit, feature and boundary terms of Eq. 43.

        Args:
            pyramid: The student's features at strides 4, 8, 16 and 32.
            student_logits: (N, K, H/4, W/4).
            ensemble_output: The experts' features and logits, and the density.
            priors: Priors and labels of the batch.
            ramp: Factor in [0, 1] on the logit, feature and boundary terms.
            uncertainty_weight: 0 before the activation of Eq. 27 and 1 after it.
        """
        targets = priors.targets
        terms = Terms()
        expert_features = [output.features for output in ensemble_output.experts.values()]
        expert_logits = [output.logits for output in ensemble_output.experts.values()]
        hard_regions = self._compute_hard_regions(student_logits, priors, uncertainty_weight)

        if self.router is None:
            routing_weights = _build_uniform_weights(expert_features)
        else:
            router_mask = torch.zeros_like(targets.valid_fraction) if hard_regions is None else hard_regions
            scores = self.router(expert_features, ensemble_output.density_logits.sigmoid(), router_mask)
            temperature = self.settings.routing_temperature
            loss = losses.compute_routing_loss(scores, expert_logits, targets, temperature=temperature)
            terms.add("routing", loss, self.settings.routing)
            routing_weights = losses.convert_to_planar(scores.detach()).softmax(dim=1)  # Eq. 29
            terms.add_metric("routing_spread", routing_weights[:, 0].std())

        teacher_logits = fuse_logits(expert_logits, routing_weights)
        emphasis = self._compute_emphasis(terms, expert_logits, hard_regions, targets)
        self._add_logit_term(terms, student_logits, teacher_logits, targets, emphasis, ramp)
        if self.settings.feature:
            teacher_features = fuse_features(expert_features, routing_weights)
            adapted = [adapter(level) for adapter, level in zip(self.adapters, pyramid[1:], strict=True)]
            loss = losses.compute_feature_loss(adapted, teacher_features, targets, hard_regions)
            terms.add("feature", loss, ramp * self.settings.feature)
            terms.add_metric(
                "feature_similarity", compute_feature_similarity(adapted[-1], teacher_features, targets)
            )
        self._add_boundary_term(terms, student_logits, teacher_logits, targets, ramp)
        return terms

    def distill_logits(
        self, student_logits: Tensor, expert_logits: Sequence[Tensor], priors: Priors
    ) -> Terms:
        """Compute the logit and boundary terms of Eq. 43, with equal routing weights and no ramp.

        Args:
            student_logits: (N, K, h, w). They are resized to the experts' logits.
            expert_logits: E tensors (N, K, H/4, W/4).
            priors: Priors and labels of the batch.
        """
        targets = priors.targets
        terms = Terms()
        student_logits = resize_tensor(student_logits, expert_logits[0].shape[-2:])
        hard_regions = self._compute_hard_regions(student_logits, priors, uncertainty_weight=1.0)
        teacher_logits = fuse_logits(expert_logits, _build_uniform_weights(expert_logits))
        emphasis = self._compute_emphasis(terms, expert_logits, hard_regions, targets)
        self._add_logit_term(terms, student_logits, teacher_logits, targets, emphasis, ramp=1.0)
        self._add_boundary_term(terms, student_logits, teacher_logits, targets, ramp=1.0)
        return terms

    def _compute_hard_regions(
        self, student_logits: Tensor, priors: Priors, uncertainty_weight: StepScalar
    ) -> Tensor | None:
        if not self.settings.hard_regions:
            return None
        return priors.compute_hard_regions(student_logits, uncertainty_weight)

    def _compute_emphasis(
        self, terms: Terms, expert_logits: Sequence[Tensor], hard_regions: Tensor | None, targets: Targets
    ) -> Tensor | float:
        """Compute the factor g(1 + βM) of Eq. 36, and log the mean of the gate g to ``terms``."""
        emphasis = 1.0 if hard_regions is None else 1 + self.settings.hard_region_emphasis * hard_regions
        if self.gate is None:
            return emphasis
        gate = self.gate(expert_logits, targets.valid_fraction > 0)
        terms.add_metric("gate", compute_weighted_mean(gate, targets.valid_fraction))
        return emphasis * gate

    def _add_logit_term(
        self,
        terms: Terms,
        student_logits: Tensor,
        teacher_logits: Tensor,
        targets: Targets,
        emphasis: Tensor | float,
        ramp: StepScalar,
    ) -> None:
        if self.settings.logit:
            loss = losses.compute_logit_loss(
                student_logits,
                teacher_logits,
                targets,
                emphasis=emphasis,
                temperature=self.settings.temperature,
            )
            terms.add("logit", loss, ramp * self.settings.logit)

    def _add_boundary_term(
        self, terms: Terms, student_logits: Tensor, teacher_logits: Tensor, targets: Targets, ramp: StepScalar
    ) -> None:
        if self.settings.boundary:
            loss = losses.compute_boundary_loss(student_logits, teacher_logits, targets)
            terms.add("boundary", loss, ramp * self.settings.boundary)


def _build_uniform_weights(expert_outputs: Sequence[Tensor]) -> Tensor:
    """Build float32 routing weights (N, E, h, w) of 1/E for E tensors (N, C, h, w)."""
    batch_size, _, height, width = expert_outputs[0].shape
    num_experts = len(expert_outputs)
    shape = (batch_size, num_experts, height, width)
    return expert_outputs[0].new_full(shape, 1 / num_experts, dtype=torch.float32)
