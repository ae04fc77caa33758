"""MEKD-UAVSeg's two stages (section 3.6): Eq. 42 in the warm-up, Eq. 43 after it."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from hydra.utils import instantiate
from torch import Tensor, nn

from mekd.config import MEKDLossSettings, MEKDScheduleSettings, TeacherMode
from mekd.distillation import Distillation, compute_feature_similarity
from mekd.experts.ensemble import ExpertEnsemble, StackedHeads, build_density_head
from mekd.experts.prototypes import compute_class_sums
from mekd.experts.supervision import ExpertSupervision
from mekd.layers import resize_tensor
from mekd.priors import Priors
from mekd.students.base import Encoder, Student, forward_with_features
from mekd.supervised import SupervisedTask
from mekd.targets import Targets
from uavseg.config import Config, require
from uavseg.config.schemas import ExpertSettings
from uavseg.data.preparation import PreparedData
from uavseg.runtime.normalization import normalize_images
from uavseg.training.datamodule import build_train_loader
from uavseg.training.task import Batch
from uavseg.training.terms import NetworkOutput, Terms
from uavseg.utils.seed import derive_seed

PAPER_EPOCHS = 300


def build_ensemble(
    settings: ExpertSettings, channels: Sequence[int], num_classes: int, seed: int
) -> ExpertEnsemble:
    """Build the experts and the density head.

    Args:
        settings: The ``expert`` group.
        channels: Channels of the student's feature pyramid.
        num_classes: Number of classes K.
        seed: The run's seed. Each part derives its own, so it starts the same whichever others a run has.
    """
    experts = {}
    for name, member in sorted(settings.members.items()):
        torch.manual_seed(derive_seed(seed, "expert", name))
        experts[name] = instantiate(member, _partial_=True)(channels, num_classes, width=settings.width)
    torch.manual_seed(derive_seed(seed, "density"))
    has_density_head = settings.density and any(expert.role == "spatial" for expert in experts.values())
    return ExpertEnsemble(experts, build_density_head(channels[1]) if has_density_head else None)


class MEKDTask(SupervisedTask):
    """One stage of MEKD. It holds only the modules that it uses; the others are None.

    Attributes:
        panel: The ensemble of experts. This name is the prefix of their keys in checkpoints.
        supervision: The experts' own losses, while they train on the student's encoder.
        teacher_encoder: E_T of Eq. 1, while the experts are frozen.
        distillation: The router, gate and adapters, after the warm-up.
    """

    student: Student

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__(config, data, warmup=warmup)
        require(
            hasattr(config.schedule, "distill"), "loss=mekd needs stages, such as those of schedule=two_stage"
        )
        require(
            isinstance(self.student, Student),
            f"loss=mekd cannot teach student={config.student.name}, which has no feature pyramid; "
            "it trains with recipe=student_only, or as a drone network with recipe=thindyunet",
        )
        self.settings = config.loss.to_schema(MEKDLossSettings, "loss")
        self.stages = config.schedule.to_schema(MEKDScheduleSettings, "schedule")
        teacher_mode = self.stages.distill.teacher
        require(
            bool(config.expert.members),
            "loss=mekd needs experts, but expert.members is empty; "
            "for the student alone, use recipe=student_only",
        )
        require(
            config.warmup_steps > 0 or teacher_mode is TeacherMode.online,
            "with schedule.warmup=0 the experts stay untrained, unless they train as in schedule=direct",
        )
        self.panel: ExpertEnsemble | None = None
        self.supervision: ExpertSupervision | None = None
        self.teacher_encoder: nn.Module | None = None
        self.distillation: Distillation | None = None
        if not warmup and teacher_mode is TeacherMode.dropped:
            return

        channels = self.student.encoder.channels
        num_classes = len(data.classes)
        self.panel = build_ensemble(config.expert, channels, num_classes, config.seed)
        require(
            not any(expert.reads_images for expert in self.panel.list_experts())
            or (self.info.mean, self.info.std) == (Encoder.mean, Encoder.std),
            f"an expert reads images with ImageNet's normalization, but student={config.student.name} has "
            f"mean={self.info.mean} and std={self.info.std}; choose another student or expert",
        )
        if warmup or teacher_mode is TeacherMode.online:
            self.supervision = ExpertSupervision(
                self.panel, num_classes, config.expert.width, self.settings.experts
            )
        else:
            self.teacher_encoder = copy.deepcopy(self.student.encoder).requires_grad_(False)
            self.panel.requires_grad_(False)
        if not warmup:
            torch.manual_seed(derive_seed(config.seed, "distillation"))
            self.distillation = Distillation(
                channels,
                num_experts=len(config.expert.members),
                expert_channels=config.expert.width,
                settings=self.settings.distill,
            )
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Keep a frozen teacher in evaluation mode, or its BatchNorm statistics would keep changing."""
        super().train(mode)
        if self.teacher_encoder is not None and self.panel is not None:
            self.teacher_encoder.eval()
            self.panel.eval()
        return self

    def load_initial_weights(self) -> None:
        """Also load the weights of pretrained experts."""
        super().load_initial_weights()
        for expert in [] if self.panel is None else self.panel.list_experts():
            expert.load_initial_weights()

    def load_warmup_state(self, state_dict: dict[str, Tensor]) -> None:
        """Load every module that both stages have, strictly. The others begin or end with the warm-up."""
        dropped_prefixes = tuple(
            f"{name}." for name in ("panel", "supervision") if getattr(self, name) is None
        )
        shared = {
            name: tensor for name, tensor in state_dict.items() if not name.startswith(dropped_prefixes)
        }
        added = {
            name: tensor
            for name, tensor in self.state_dict().items()
            if name.startswith(("teacher_encoder.", "distillation."))
        }
        self.load_state_dict(added | shared)
        if self.teacher_encoder is not None:
            self.teacher_encoder.load_state_dict(self.student.encoder.state_dict())  # Eq. 1

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute Eq. 42 while the experts train, and Eq. 43 after the warm-up."""
        targets = Targets(batch["labels"], self.class_weights)
        # The frozen teacher runs first, so that its activations are freed before the student's are stored.
        teacher_pyramid = None
        ensemble_output = None
        if self.teacher_encoder is not None and self.panel is not None:
            teacher_pyramid = self.teacher_encoder(images)
            ensemble_output = self.panel(teacher_pyramid, images)
        student_output = forward_with_features(self.student, images)
        pyramid = student_output.pyramid
        terms = self.compute_supervised_terms(student_output, targets)
        if self.panel is None:
            return terms

        if ensemble_output is None:
            ensemble_output = self.panel(pyramid, images)  # Eq. 2
        expert_outputs = ensemble_output.experts.values()
        terms.teacher = NetworkOutput(
            [output.logits for output in expert_outputs], [output.features for output in expert_outputs]
        )
        priors = Priors(targets, batch["small"], self.settings.priors)
        scalars = self.step_scalars
        if self.supervision is not None:
            terms.extend(self.supervision(ensemble_output, priors, prototype_indicator=scalars["prototypes"]))
        if self.distillation is not None:
            logits = resize_tensor(student_output.logits, pyramid[0].shape[-2:])
            terms.extend(
                self.distillation(
                    pyramid,
                    logits,
                    ensemble_output,
                    priors,
                    ramp=scalars["ramp"],
                    uncertainty_weight=scalars["uncertainty"],
                )
            )
        if teacher_pyramid is not None:
            similarity = compute_feature_similarity(pyramid[-1], teacher_pyramid[-1], targets)
            terms.add_metric("encoder_similarity", similarity)
        return terms

    def compute_step_scalars(self) -> dict[str, float]:
        """Return the indicator of Eq. 13, and the factors of :meth:`compute_ramps`."""
        ramp, uncertainty_weight = self.compute_ramps(self.step)
        return {
            "prototypes": float(self.step >= self.prototype_step),
            "ramp": ramp,
            "uncertainty": uncertainty_weight,
        }

    def list_inactive_terms(self) -> list[str]:
        """Return the prototype terms until ``prototype_step``."""
        if self.supervision is None or self.step >= self.prototype_step:
            return []
        return [f"{name}_prototype" for name in self.supervision.memories]

    def compute_ramps(self, step: int) -> tuple[float, float]:
        """Return the factors on the distillation weights and on the uncertainty mask at ``step``.

        A delay that ends inside a step counts for that step's remainder, so different delays stay
        different however short the run.
        """
        distillation_steps = step + 1 - self.config.warmup_steps
        ramp = distillation_steps / max(1.0, self._convert_to_steps(self.stages.distill.ramp))
        steps_since_delay = distillation_steps - self._convert_to_steps(self.stages.distill.uncertainty_delay)
        return min(1.0, ramp), min(1.0, max(0.0, steps_since_delay))

    @property
    def prototype_step(self) -> int:
        """The step at which the prototypes are initialized, and from which Eq. 13 applies."""
        return round(self._convert_to_steps(self.stages.prototype_start))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Initialize the prototypes at ``prototype_step``."""
        if self.step == self.prototype_step and not self.accumulated_batches:
            self.initialize_prototypes()
        super().on_train_batch_start(batch, batch_idx)

    @torch.no_grad()
    def initialize_prototypes(self) -> None:
        """Compute Eq. 10 in evaluation mode, over the crops of the next steps."""
        if self.supervision is None or self.panel is None or not self.supervision.memories:
            return
        step_count = max(1, math.ceil(self._convert_to_steps(self.stages.prototype_sample)))
        batch_sums: dict[str, list[tuple[Tensor, Tensor]]] = {name: [] for name in self.supervision.memories}
        self.eval()
        for batch in build_train_loader(self, range(self.batch_index, self.batch_index + step_count)):
            images = normalize_images(batch["image"].to(self.device), self.info)
            targets = Targets(batch["labels"].to(self.device), self.class_weights)
            expert_outputs = self.panel(self.student.encoder(images), images).experts
            for name, sums in batch_sums.items():
                sums.append(compute_class_sums(expert_outputs[name].features, targets))
        self.train()
        for name, memory in self.supervision.named_memories():
            feature_sums, pixel_counts = zip(*batch_sums[name], strict=True)
            memory.initialize_prototypes(
                torch.stack(feature_sums).sum(dim=0), torch.stack(pixel_counts).sum(dim=0)
            )

    def get_validation_heads(self) -> tuple[list[str], nn.Module]:
        """Add the experts' heads to the student's while the experts train."""
        if self.supervision is None or self.panel is None:
            return super().get_validation_heads()
        heads = StackedHeads(self.student, self.panel)
        return heads.names, heads

    def summarize_history(self, history: dict[str, Tensor]) -> dict[str, Any]:
        """Return Table 10's mean and deviation of the feature similarity's epoch means, after the ramp."""
        if "train/feature_similarity" not in history:
            return {}
        steps = self.config.budget.steps
        ramp_end = self.config.warmup_steps + math.ceil(self._convert_to_steps(self.stages.distill.ramp))
        curve = history["train/feature_similarity"]
        similarities = curve[min(len(curve) - 1, ramp_end) :]  # The run may have stopped early.
        epochs = similarities.split(max(1, round(steps / PAPER_EPOCHS)))
        means = torch.stack([epoch.mean() for epoch in epochs])
        return {"feature_similarity": {"mean": means.mean().item(), "std": means.std(correction=0).item()}}

    def compute_priors(self, labels: np.ndarray, small_objects: np.ndarray) -> dict[str, np.ndarray]:
        """Return the density target (Eq. 18) and the hard regions without uncertainty (Eq. 25)."""
        targets = Targets(torch.tensor(labels)[None], self.class_weights.cpu())
        priors = Priors(targets, torch.tensor(small_objects)[None], self.settings.priors)
        hard_regions = priors.compute_hard_regions(targets.soft_labels, uncertainty_weight=0)
        named_priors = {"Density target": priors.density, "Hard regions": hard_regions}
        return {
            name: resize_tensor(prior, labels.shape)[0, 0].numpy() for name, prior in named_priors.items()
        }

    def _convert_to_steps(self, fraction: float) -> float:
        return round(fraction * self.config.budget.steps, 6)
