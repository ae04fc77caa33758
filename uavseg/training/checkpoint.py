"""``last.ckpt`` and ``best.ckpt``: the state of training, as tensors and plain values only."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor

from uavseg.errors import UserError
from uavseg.runtime.pretrained import load_torch_file
from uavseg.utils.files import check_format_version, write_atomically

CHECKPOINT_FORMAT = 2  # Format 1 lacks `lightning`, and the history's `logged_rows` and `monitored_values`.


class ValidationResult(TypedDict):
    """One validation, as checkpoints and ``metrics.json`` store it.

    Attributes:
        miou: The mIoU of each head, by name.
        figures: The task's own metrics.
    """

    step: int
    miou: dict[str, float | None]
    figures: NotRequired[dict[str, Any]]


@dataclass
class TrainingHistory:
    """What a run has measured so far. The field names are keys of the checkpoint.

    Attributes:
        seconds: The time spent in training steps.
        history: Each logged value at every step; NaN at the steps that have none.
        validations: All validations, oldest first.
        scores: The student's scores by split, and their ``protocol``: at ``best_step``, or else the latest.
        best_step: The step of ``best.ckpt``, if validation selects one.
        stopped_at: The step at which the run ended early.
        logged_rows: What loggers received, with its ``step``. The runs that share a warm-up replay these.
        monitored_values: What each ``ReduceLROnPlateau`` received, by the name of the metric.
    """

    seconds: float = 0.0
    history: dict[str, Tensor] = field(default_factory=dict)
    validations: list[ValidationResult] = field(default_factory=list)
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    best_step: int | None = None
    stopped_at: int | None = None
    logged_rows: list[dict[str, float]] = field(default_factory=list)
    monitored_values: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Checkpoint:
    """The state after a step. The field names are keys of the file.

    Attributes:
        step: The number of steps completed.
        state_dict: The task's weights, from which training continues.
        optimizer: The optimizer's state by parameter name, so a stage with other parameters can load it.
        scaler: The state of float16 loss scaling.
        record: The measurements so far.
        lightning: The states of the callbacks, and what ``on_save_checkpoint`` hooks added or replaced.
    """

    step: int = 0
    state_dict: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)
    record: TrainingHistory = field(default_factory=TrainingHistory)
    lightning: dict[str, Any] = field(default_factory=dict)

    @property
    def model_state(self) -> dict[str, Tensor]:
        """The weights that validation scores. They differ from ``state_dict`` under weight averaging."""
        return self.lightning.get("state_dict", self.state_dict)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint atomically.

    Args:
        path: The file to replace.
        checkpoint: The state to store.
    """
    # torch's own file writer reports a full disk as a position mismatch, so serialize to memory first.
    content = io.BytesIO()
    torch.save({"format": CHECKPOINT_FORMAT, **vars(checkpoint), "record": vars(checkpoint.record)}, content)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint without running any code that it holds."""
    content = load_torch_file(path)
    try:
        check_format_version(path, content.pop("format"), CHECKPOINT_FORMAT)
        return Checkpoint(record=TrainingHistory(**content.pop("record")), **content)
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not a checkpoint of uavseg. Move it away to restart the run.") from error


def check_plain_state(owner: str, state: Any) -> None:
    """Refuse a state that could be read back only by running code.

    Args:
        owner: The name of the object that wants to store it.
        state: What it wants to store.
    """
    content = io.BytesIO()
    try:
        torch.save(state, content)
        content.seek(0)
        torch.load(content, map_location="cpu", weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise UserError(
            f"The state of {owner} holds objects other than tensors, numbers, strings, lists and "
            "dictionaries, which a checkpoint cannot restore without running code. Convert them in its "
            "state_dict() or on_save_checkpoint()."
        ) from error
