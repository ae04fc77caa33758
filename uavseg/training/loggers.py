"""The Lightning loggers of a run."""

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, override

from hydra.utils import get_class
from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger

from uavseg.config.schemas import LoggerSettings
from uavseg.errors import require_extra, wrap_config_errors
from uavseg.reports.examples import PredictionExample
from uavseg.runs.run import Run
from uavseg.structures import Classes
from uavseg.training.validation import flatten_scores
from uavseg.training.wandb_client import import_wandb, open_wandb_run, shorten_tags

logger = logging.getLogger(__name__)


class RunWandbLogger(WandbLogger):
    """Logs to a started W&B run, and lets training continue if W&B's service stops.

    Slurm and a shutdown signal that service too, and the run must still save its checkpoint.
    """

    is_connected = True

    @override
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if not self.is_connected:
            return
        try:
            # Not W&B's own step, which would drop the steps that a resumed job repeats.
            self.experiment.log({**metrics} if step is None else {**metrics, "step": step})
        except ConnectionError:
            logger.warning("W&B's service has stopped. Training continues without it.")
            self.is_connected = False

    def log_examples(self, examples: Sequence[PredictionExample], classes: Classes) -> None:
        """Log frames with their labels and predictions as mask layers.

        Args:
            examples: The frames.
            classes: Names the ids in the masks.
        """
        class_labels = dict(enumerate(classes.names))
        images = {}  # One key for each, because the images of one key must have one size.
        for number, example in enumerate(examples, start=1):
            masks = {"prediction": example.prediction, "labels": example.labels}
            layers = {name: {"mask_data": mask, "class_labels": class_labels} for name, mask in masks.items()}
            images[f"examples/{number}"] = import_wandb().Image(
                example.image, masks=layers, caption=example.name, file_type="jpg"
            )
        self.log_metrics(images)

    def log_results(self, metrics: dict[str, Any], classes: Classes) -> None:
        """Log the confusion matrices, and make the model's scores the run's summary.

        Args:
            metrics: The content of ``metrics.json``.
            classes: Names the rows and columns.
        """
        wandb = import_wandb()
        for split in ("val", "test"):
            if split not in metrics:
                continue
            rows = [
                [actual, predicted, count]
                for actual, counts in zip(classes.names, metrics[split]["confusion"], strict=True)
                for predicted, count in zip(classes.names, counts, strict=True)
            ]
            fields = {name: name for name in ("Actual", "Predicted", "nPredictions")}
            table = wandb.Table(columns=list(fields), data=rows)
            chart = wandb.plot_table(
                "wandb/confusion_matrix/v1", table, fields, {"title": f"Pixels of {split}"}
            )
            self.log_metrics({f"{split}/confusion": chart})
            if self.is_connected:
                self.experiment.summary.update(flatten_scores(split, metrics[split]))

    def log_model_file(self, path: Path) -> None:
        """Log a model file as an artifact."""
        if self.is_connected:
            artifact = import_wandb().Artifact(f"model-{self.experiment.id}", type="model")
            artifact.add_file(str(path))
            self.experiment.log_artifact(artifact)


@contextmanager
def open_loggers(stage: Run) -> Iterator[list[Logger]]:
    """Start the loggers that the ``logger`` group names. A resumed job continues its W&B run."""
    settings = stage.config.logger
    loggers = build_backends(settings, stage.directory)
    with ExitStack() as stack:
        if settings.wandb:
            wandb_run = stack.enter_context(
                open_wandb_run(
                    settings,
                    stage.directory,
                    id=stage.read_record()["id"],
                    resume="allow",
                    name=stage.directory.name,
                    group=settings.group,
                    tags=shorten_tags(settings.tags),
                    job_type="warmup" if stage.is_warmup else "train",
                    config=stage.export_settings(),
                )
            )
            wandb_run.define_metric("*", step_metric="step")
            loggers.insert(0, RunWandbLogger(experiment=wandb_run, save_dir=stage.directory))
        yield loggers


def build_backends(settings: LoggerSettings, directory: Path) -> list[Logger]:
    """Instantiate ``logger.backends``.

    Args:
        settings: The ``logger`` group.
        directory: The ``save_dir`` of each logger that has this parameter, unless its settings give one.
    """
    loggers = []
    for name, backend_config in settings.backends.items():
        with wrap_config_errors("logger", f"logger.backends.{name}.*"):
            arguments = dict(backend_config)
            logger_class = get_class(arguments.pop("_target_"))
            if "save_dir" in inspect.signature(logger_class).parameters:
                arguments.setdefault("save_dir", directory)
            if issubclass(logger_class, TensorBoardLogger):
                with require_extra("tensorboard", "logger=tensorboard"):
                    import tensorboard  # noqa: F401
            loggers.append(logger_class(**arguments))
    return loggers


def replay_rows(loggers: Sequence[Logger], rows: Sequence[dict[str, float]]) -> None:
    """Log the curves of a warm-up, so that a run's own begin at its first step.

    Args:
        loggers: The run's loggers.
        rows: The logged values, each with its ``step``.
    """
    for run_logger in loggers:
        for row in rows:
            metrics = {name: value for name, value in row.items() if name != "step"}
            run_logger.log_metrics(metrics, step=int(row["step"]))
