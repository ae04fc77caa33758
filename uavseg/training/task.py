"""The LightningModule that every method extends."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn

from uavseg.config import Config, require
from uavseg.data.augmentation import CropAugmenter
from uavseg.data.crops import CropDataset
from uavseg.data.preparation import PreparedData
from uavseg.evaluation.frames import EvaluationFrame
from uavseg.ops.convolution import supports_winograd, use_winograd
from uavseg.runtime.normalization import normalize_images
from uavseg.training.checkpoint import ValidationResult
from uavseg.training.extra_terms import ExtraTerms
from uavseg.training.optimizers import TaskScheduler, build_optimizer, build_scheduler, compute_learning_rate
from uavseg.training.student import build_student, load_initial_weights
from uavseg.training.terms import StepScalar, Terms
from uavseg.training.validation import SplitScorer, flatten_scores
from uavseg.utils.device import get_compute_dtype
from uavseg.utils.distributed import broadcast_buffers
from uavseg.utils.seed import derive_seed

if TYPE_CHECKING:
    from pytorch_lightning.utilities.types import OptimizerLRScheduler

Batch = dict[str, Tensor]
# The total loss, and the values to log.
StepOutput = tuple[Tensor, dict[str, Tensor]]
PRECISION_NAMES = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}


@dataclass(frozen=True)
class ValidationDecision:
    """The consequences of a validation.

    Attributes:
        is_best: Whether its weights become the model, unless later ones are better.
        should_stop: Whether the run ends.
    """

    is_best: bool
    should_stop: bool


class Task(pl.LightningModule):
    """One stage of a run. A subclass defines :meth:`losses`.

    A step depends only on the weights, the optimizer and its own index, which seeds its crops and its
    dropout. So a run can be interrupted and resumed, or share its warm-up, without changing its result.

    Args:
        config: The run's settings.
        data: The decoded data set.
        warmup: Whether this is the warm-up stage, rather than all that follows it.

    Attributes:
        student: The network that becomes the model file.
        info: The metadata of the model file.
        step: The number of optimizer steps completed in the run, including its warm-up.
        last_step: The value of ``step`` at which this stage ends.
        log_interval: The number of steps between calls of ``self.log``, which takes 0.7 ms for each value.
        validations: The results of the validations so far.
        decision: What :meth:`update_from_validation` returned last.
        scores: The student's latest scores and their ``protocol``, by split.
        step_runner: Replaces :meth:`compute_loss` in a stage that is compiled.
        scalar_tensors: Where a compiled step reads :attr:`step_scalars`.
        SCORE_ALIASES: The keys of :meth:`get_validation_metrics` that repeat a score, and are not logged.
        MAX_DEFAULT_WORKERS: The most loader processes that ``trainer.workers=null`` gives a GPU.
    """

    SCORE_ALIASES: ClassVar[tuple[str, ...]] = ()
    MAX_DEFAULT_WORKERS: ClassVar[int] = 8

    def __init__(self, config: Config, data: PreparedData, *, warmup: bool) -> None:
        super().__init__()
        require(
            config.loss.READS_VIDEOS or not data.videos,
            f"dataset={config.dataset.name} has boxes but no masks. Use recipe=video, "
            "or make masks with uavseg label",
        )
        self.config = config
        self.data = data
        self.warmup = warmup
        self.step = 0 if warmup else config.warmup_steps
        self.last_step = config.warmup_steps if warmup else config.budget.steps
        self.batches_per_step = config.trainer.accumulate_grad_batches
        self.accumulated_batches = 0
        self.log_interval = 1
        self.validations: list[ValidationResult] = []
        self.decision: ValidationDecision | None = None
        self.scores: dict[str, dict[str, Any]] = {}
        self.step_runner: Callable[[Batch], StepOutput] | None = None
        self.scalar_tensors: dict[str, Tensor] = {}
        self.student, self.info = build_student(config, data.classes, data.gsd, data.object_classes)
        self.extra_terms = ExtraTerms(config, self.student, self.info.channels, warmup=warmup)
        min_scale, max_scale = config.augmentation.scale
        self.crops = self.build_train_dataset(
            crop=config.budget.crop,
            batch=config.budget.batch,
            seed=config.seed,
            scale=(min_scale, max_scale),
            flip=config.augmentation.flip,
            jitter=config.augmentation.jitter,
            distortion=config.augmentation.distortion or 0.0,
            augmenter=CropAugmenter(config.augmentation, config.budget.crop),
        )

    @property
    def batch_index(self) -> int:
        """The index of the current batch in the run. It exceeds ``step`` under gradient accumulation."""
        return self.step * self.batches_per_step + self.accumulated_batches

    @property
    def step_scalars(self) -> Mapping[str, StepScalar]:
        """The result of :meth:`compute_step_scalars`. In a compiled step, its values are 0-d tensors."""
        if torch.compiler.is_compiling() and self.scalar_tensors:
            return self.scalar_tensors
        return self.compute_step_scalars()

    # Hooks for subclasses.

    def losses(self, images: Tensor, batch: Batch) -> Terms:
        """Compute the loss of step ``self.step``.

        It can be compiled if it reads :attr:`step_scalars` and not ``self.step``, does not branch on the
        values of tensors, and updates its buffers in place.

        Args:
            images: Normalized crops (N, 3, H, W).
            batch: The uint8 ``image`` (N, H, W, 3) and ``labels`` (N, H, W), in which 255 is ignored.
        """
        raise NotImplementedError

    def compute_step_scalars(self) -> dict[str, float]:
        """Return the values that depend on ``self.step``, such as ramps. Each step has the same keys."""
        return {}

    def list_inactive_terms(self) -> list[str]:
        """Return the terms whose weight is still 0. A compiled step computes them, but does not log them."""
        return []

    def prepare_batch(self, batch: Batch) -> Batch:
        """Return the batch for :meth:`losses`. This is never compiled, so it may use a cache."""
        return batch

    def build_train_dataset(self, **options: Any) -> CropDataset:
        """Build the training crops, given the keyword arguments of ``CropDataset``."""
        evaluation = self.config.evaluation
        require(
            evaluation.threshold is None
            and evaluation.feed != "stretched"
            and not self.config.augmentation.focus,
            "evaluation.threshold, evaluation.feed=stretched and augmentation.focus need loss=dice, "
            f"not loss={self.config.loss.name}",
        )
        return CropDataset(self.data.splits["train"], **options)

    def get_train_dataset(self) -> torch.utils.data.Dataset[Any]:
        """Return the dataset that loaders read. Costly preparation belongs here, not in the constructor."""
        return self.crops

    def describe_data(self) -> str:
        """Return a sentence about the training data, which is logged when the stage starts."""
        return f"Small objects are those below {self.data.small_area:,.0f} pixels."

    def get_learning_rate(self) -> float:
        """Return the learning rate of step ``self.step``."""
        return compute_learning_rate(self.step, self.config)

    def get_validation_heads(self) -> tuple[list[str], nn.Module]:
        """Return the scored heads' names, and a network that concatenates their logits in that order."""
        return ["student"], self.student

    def get_validation_metrics(self, scores: dict[str, Any]) -> dict[str, float | None]:
        """Return the metrics to record for a validation besides mIoU, given the student's scores."""
        return {}

    def update_from_validation(self, validations: list[ValidationResult]) -> ValidationDecision | None:
        """Update the learning-rate and early-stopping state. Called after each validation and on resume.

        Args:
            validations: All results so far, oldest first.

        Returns:
            Whether the latest weights are the best and whether to stop, or None to select the last weights.
        """
        return None

    def load_initial_weights(self) -> None:
        """Load the weights from which a run starts: ``student.init``, or else ``student.pretrained``."""
        load_initial_weights(self.student, self.info, self.config.student)

    def load_warmup_state(self, state_dict: dict[str, Tensor]) -> None:
        """Load the weights with which the warm-up ended."""
        self.load_state_dict(state_dict)

    def summarize_history(self, history: dict[str, Tensor]) -> dict[str, Any]:
        """Return further entries for ``metrics.json``, given each logged value at every step."""
        return {}

    def compute_priors(self, labels: np.ndarray, small_objects: np.ndarray) -> dict[str, np.ndarray]:
        """Return named H×W maps in [0, 1] that the method derives from one crop, for the report.

        Args:
            labels: H×W class ids.
            small_objects: H×W mask of the small objects.
        """
        return {}

    # Training.

    def setup(self, stage: str) -> None:
        """Adopt the trainer's gradient accumulation."""
        self.batches_per_step = self.trainer.accumulate_grad_batches

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Build the optimizer and the scheduler that the ``optimizer`` and ``scheduler`` groups name."""
        clips_gradients = self._trainer is not None and bool(self.trainer.gradient_clip_val)
        optimizer = build_optimizer(self, self.student, self.config, clips_gradients=clips_gradients)
        return {"optimizer": optimizer, "lr_scheduler": build_scheduler(optimizer, self)}

    def uses_winograd(self, device: torch.device, dtype: torch.dtype) -> bool:
        """Return whether a step runs its convolutions on the Winograd kernel.

        Args:
            device: The device of the step.
            dtype: Its precision.
        """
        return self.config.trainer.winograd and supports_winograd(self.student, device, dtype)

    def compute_terms(self, batch: Batch) -> Terms:
        """Compute the task's loss and the terms of ``loss.terms`` for one batch."""
        return self._compute_prepared_terms(self.prepare_batch(batch))

    def compute_loss(self, batch: Batch) -> StepOutput:
        """Compute the total loss for a result of :meth:`prepare_batch`. A compiled step traces this."""
        terms = self._compute_prepared_terms(batch)
        return terms.compute_total(), terms.logged

    def _compute_prepared_terms(self, batch: Batch) -> Terms:
        is_eager = not torch.compiler.is_compiling()
        with use_winograd(is_eager and self.uses_winograd(self.device, get_compute_dtype(self.device))):
            terms = self.losses(normalize_images(batch["image"], self.info), batch)
            self.extra_terms.add_to(terms, batch["labels"])
        return terms

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Seed the batch's dropout."""
        self.seed_batch()

    def seed_batch(self) -> None:
        """Seed the generators of the host and of the task's device from ``batch_index``."""
        seed = derive_seed(self.config.seed, "step", self.batch_index, self.global_rank)
        # torch.manual_seed takes a millisecond to visit every kind of device.
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        """Return the batch's ``loss`` and the values to log, and count the batch."""
        loss, logged = (self.step_runner or self.compute_loss)(self.prepare_batch(batch))
        self.step, self.accumulated_batches = divmod(self.batch_index + 1, self.batches_per_step)
        if self.step % self.log_interval == 0:
            values: dict[str, Any] = {"loss/total": loss.detach(), **logged, "step": float(self.step)}
            self.log_dict(values, batch_size=len(batch["image"]))
        return {"loss": loss, **logged}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the position in the run."""
        checkpoint["uavseg"] = {"step": self.step, "validations": self.validations}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the position in the run."""
        self.restore_progress(**checkpoint["uavseg"])

    def restore_progress(self, step: int, validations: list[ValidationResult]) -> None:
        """Continue from a checkpoint.

        Args:
            step: The number of steps completed.
            validations: The validations so far. The task appends to this list.
        """
        self.step = step
        self.validations = validations
        if validations:
            self.update_from_validation(validations)

    # Validation and test.

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Leave evaluation frames on the host, where the segmenter cuts them into tiles."""
        if isinstance(batch, EvaluationFrame):
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def on_validation_epoch_start(self) -> None:
        """Prepare the scoring of val. A detection model without a fixed threshold selects one."""
        self._start_scoring("val")
        if self._scorer.needs_threshold and not self.trainer.sanity_checking:
            self.info = self._scorer.select_threshold(self.trainer.datamodule.wrap_frames)  # type: ignore[attr-defined]

    def validation_step(self, batch: EvaluationFrame | tuple[()], batch_idx: int) -> None:
        """Score one whole frame with the segmenter of ``uavseg eval``. An empty batch is padding."""
        if batch:
            self._scorer.update(batch)

    def on_validation_epoch_end(self) -> None:
        """Log the scores as ``val/<name>``, and let the task react to them during training."""
        head_scores = self._finish_scoring("val")
        mious = {name: scores["miou"] for name, scores in head_scores.items()}
        metrics = self.get_validation_metrics(head_scores["student"])
        new_metrics = {name: value for name, value in metrics.items() if name not in self.SCORE_ALIASES}
        expert_mious = {f"expert_miou/{name}": miou for name, miou in mious.items() if name != "student"}
        self._log_scores("val", head_scores["student"] | expert_mious | new_metrics)
        if self.trainer.state.fn is not TrainerFn.FITTING or self.trainer.sanity_checking:
            return

        result = ValidationResult(step=self.step, miou=mious)
        if metrics:
            result["figures"] = metrics
        self.validations.append(result)
        self.decision = self.update_from_validation(self.validations)
        if self.decision is not None and self.decision.should_stop:
            self.trainer.should_stop = True
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, TaskScheduler):
                config.scheduler.step()  # The validation may have changed the rate of the next step.

    def on_test_epoch_start(self) -> None:
        """Prepare the scoring of the test split."""
        self._start_scoring("test")

    def test_step(self, batch: EvaluationFrame | tuple[()], batch_idx: int) -> None:
        """Score one whole frame, as in validation."""
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        """Log the scores as ``test/<name>``."""
        self._log_scores("test", self._finish_scoring("test")["student"])

    def _start_scoring(self, split: str) -> None:
        broadcast_buffers(self)
        dtypes = {name: dtype for dtype, name in PRECISION_NAMES.items()}
        self._scorer = SplitScorer(self, split, dtypes.get(str(self.trainer.precision), torch.float32))

    def _finish_scoring(self, split: str) -> dict[str, dict[str, Any]]:
        head_scores = self._scorer.compute()
        del self._scorer
        self.scores[split] = head_scores["student"]
        return head_scores

    def _log_scores(self, split: str, scores: dict[str, Any]) -> None:
        # The scores are already summed over the ranks.
        self.log_dict({**flatten_scores(split, scores), "step": float(self.step)}, batch_size=1)
