"""The result of a finished run."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.runs.objective import get_objective_value
from uavseg.runs.run import Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """What :func:`uavseg.train` returns.

    Attributes:
        directory: The run's directory, as an absolute path.
        model_path: Its model file, which :func:`uavseg.load` opens.
        metrics: The content of its ``metrics.json``.
        objective: The val mIoU, or for a drone model the val detection F1, as a fraction. None if undefined.
    """

    directory: Path
    model_path: Path
    metrics: dict[str, Any] = field(repr=False)
    objective: float | None


def collect_result(run: Run) -> TrainingResult:
    """Read the result of a finished run, and log its caveats.

    Raises:
        UserError: The run's model file is missing.
    """
    for caveat in run.list_caveats():
        logger.warning(caveat)
    if not run.model_file.exists():
        raise UserError(
            f"{run.model_file} was deleted, and so was the checkpoint from which it could be restored. "
            f"Recover one of them, or delete {run.directory} to train again."
        )
    metrics = run.read_metrics()
    return TrainingResult(
        run.directory.absolute(), run.model_file.absolute(), metrics, get_objective_value(metrics)
    )


def print_result(run: Run) -> None:
    """Print a finished run's main scores, and the paths of its model and its report."""
    print(run.format_headline())
    for label, file in (("Model: ", run.model_file), ("Report:", run.report_file)):
        if file.exists():
            print(label, file)
