"""A run's directory and its state. Nothing here imports torch."""

import csv
import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from uavseg.config.registry import SCHEMAS_KEY, parse_config
from uavseg.config.schemas import Config, StalePolicy
from uavseg.errors import UserError
from uavseg.evaluation.summary import format_headline, list_warnings
from uavseg.runs.components import EVALUATION, list_trusted_code, select_components
from uavseg.runs.datasets import FingerprintedIndex
from uavseg.runs.identity import hash_settings, remove_later_terms, select_hashed_settings
from uavseg.runs.released import convert_code_record
from uavseg.runs.segments import (
    Segment,
    explain_stale_scores,
    explain_stale_training,
    inherit_segments,
    merge_segment,
)
from uavseg.runtime.formats import read_architecture
from uavseg.utils.files import read_json, remove_partial_files, write_json, write_text

if TYPE_CHECKING:
    from uavseg.data.preparation import PreparedData

logger = logging.getLogger(__name__)

RUN_FORMAT = 2  # Format 1 has `code` in place of `segments`.
METRICS_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Run:
    """A whole run, or with ``is_warmup`` its first stage, which other runs may share.

    Attributes:
        values: The resolved configuration as plain values, which are hashed and passed to job processes.
            If the teacher is a run, ``values["teacher"]`` holds that run's values. Read settings from
            ``config``.
    """

    values: dict[str, Any]
    dataset: FingerprintedIndex
    is_warmup: bool = False

    @cached_property
    def config(self) -> Config:
        """The typed settings. Their ``trusted_code`` includes the networks that the run itself names."""
        teacher = self.values["teacher"] if self.teacher is None else str(self.teacher.model_file)
        return parse_config(
            self.values | {"teacher": teacher, "trusted_code": list_trusted_code(self.values)}
        )

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that decide the result, by dotted key."""
        if self.teacher is None:
            return select_hashed_settings(self.values, self.dataset.fingerprint, warmup=self.is_warmup)
        without_teacher = Run(self.values | {"teacher": None}, self.dataset, self.is_warmup)
        return without_teacher.settings | {"teacher.run": self.teacher.key}

    @cached_property
    def key(self) -> str:
        """The hash of ``settings``."""
        return hash_settings(self.settings)

    @cached_property
    def directory(self) -> Path:
        """The directory that holds all files of this stage."""
        config = self.config
        name = f"{config.dataset.name}-{config.student.name}-{config.loss.name}-seed{config.seed}-{self.key}"
        parent = config.runs_dir / "warmups" if self.is_warmup else config.runs_dir
        return parent / re.sub(r"[^\w.-]", "_", name)

    @cached_property
    def warmup(self) -> Run | None:
        """The stage that this one continues from."""
        if self.is_warmup or not self.config.warmup_steps:
            return None
        return Run(self.values, self.dataset, is_warmup=True)

    @cached_property
    def teacher(self) -> Run | None:
        """The run whose model is the teacher. None if there is no teacher, or if it is a file."""
        values = self.values["teacher"]
        return Run(values, FingerprintedIndex.open(values)) if isinstance(values, dict) else None

    @cached_property
    def components(self) -> list[str]:
        """The components whose code trains and scores this stage."""
        architectures = [self.config.student.architecture]
        if self.teacher is not None:
            architectures.append(self.teacher.config.student.architecture)
        elif self.config.teacher is not None:
            architectures.append(read_architecture(self.config.teacher))
        return select_components(
            remove_later_terms(self.values) if self.is_warmup else self.values, architectures
        )

    @property
    def dependencies(self) -> list[Run]:
        """The stages, finished or not, without which this one cannot continue."""
        if self.is_finished and not self.can_restore_model:
            return []
        warmup = None if self.checkpoint_file.exists() else self.warmup
        return [stage for stage in (warmup, self.teacher) if stage is not None]

    @property
    def steps(self) -> int:
        """The number of steps in this stage alone."""
        if self.is_warmup:
            return self.config.warmup_steps
        return self.config.budget.steps - self.config.warmup_steps

    @property
    def initial_weights(self) -> str:
        """The origin of the student's initial weights, as captions name it."""
        student = self.config.student
        if student.init is not None:
            return "fine-tuned"
        if not student.pretrained:
            return "random"
        return "partly pretrained" if student.partly_pretrained else "pretrained"

    @property
    def checkpoint_file(self) -> Path:
        """The latest checkpoint."""
        return self.directory / "last.ckpt"

    @property
    def best_checkpoint_file(self) -> Path:
        """The checkpoint that validation selected, under a schedule that selects one."""
        return self.directory / "best.ckpt"

    @property
    def model_file(self) -> Path:
        """The trained student."""
        return self.directory / "model.safetensors"

    @property
    def metrics_file(self) -> Path:
        """The scores. This file is written last, and marks the stage as finished."""
        return self.directory / "metrics.json"

    @property
    def history_file(self) -> Path:
        """The logged values of every step."""
        return self.directory / "history.csv"

    @property
    def report_file(self) -> Path:
        """The HTML report."""
        return self.directory / "report.html"

    @property
    def log_file(self) -> Path:
        """The output of the job process, in a sweep."""
        return self.directory / "job.log"

    @property
    def record_file(self) -> Path:
        """The hashed settings and the provenance."""
        return self.directory / "run.json"

    @property
    def can_start(self) -> bool:
        """Whether all stages that this one depends on have their results."""
        return all(stage.is_finished and not stage.can_restore_model for stage in self.dependencies)

    @property
    def is_finished(self) -> bool:
        """Whether training has ended. A warm-up also needs its checkpoint, whereas a run's is optional."""
        return self.metrics_file.exists() and (self.checkpoint_file.exists() or not self.is_warmup)

    @property
    def can_restore_model(self) -> bool:
        """Whether the model file is missing, and the checkpoint from which it can be written exists."""
        return not self.is_warmup and not self.model_file.exists() and self.checkpoint_file.exists()

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to do: no step to train, no model to restore and no score to renew."""
        return self.is_finished and not self.can_restore_model and not self.needs_scoring

    @property
    def needs_scoring(self) -> bool:
        """Whether the stored scores are stale, and ``stale`` does not accept them."""
        return self.config.stale is not StalePolicy.reuse and bool(self.explain_stale_scores())

    def read_metrics(self) -> dict[str, Any]:
        """Return the content of ``metrics.json``."""
        return read_json(self.metrics_file, METRICS_FORMAT, required=("protocol", "val"))

    def format_headline(self) -> str:
        """Return the main val score of a finished run, as text."""
        return f"val {format_headline(self.read_metrics()['val'])}"

    def export_settings(self) -> dict[str, Any]:
        """Return all settings as plain values, with the teacher as the path of its model file."""
        values = {key: value for key, value in self.values.items() if key != SCHEMAS_KEY}
        return values | {"teacher": self.config.teacher}

    def format_settings(self) -> str:
        """Return all settings as YAML."""
        return yaml.safe_dump(self.export_settings(), sort_keys=False, allow_unicode=True)

    def read_history(self) -> dict[str, np.ndarray]:
        """Return each logged value at every step, or NaN where it has none. Empty if the file was deleted."""
        if not self.history_file.exists():
            return {}
        rows = list(csv.DictReader(self.history_file.read_text(encoding="utf-8").splitlines()))
        names = [name for name in rows[0] if name != "step"]
        return {name: np.array([row[name] or "nan" for row in rows], float) for name in names}

    def list_overlaps(self) -> list[str]:
        """Return a sentence for each way in which a finished run was trained on what it is scored on."""
        metrics = self.read_metrics()
        if "overlap" in metrics:
            return metrics["overlap"]
        # Releases up to 0.2 stored none.
        from uavseg.data.overlap import describe_overlap

        overlaps = describe_overlap(self.dataset.index, self.config.cache_dir)
        if scored_count := metrics.get("unlabeled", {}).get("scored"):
            overlaps.append(f"Trained on {scored_count:,} scored images without their labels.")
        return overlaps

    def list_caveats(self) -> list[str]:
        """Return what limits the meaning of a finished run's scores: overlapping splits, and warnings."""
        metrics = self.read_metrics()
        warnings = metrics.get("warnings")
        if warnings is None:  # Releases up to 0.2 stored none.
            splits = [split for split in ("val", "test") if "confusion" in metrics.get(split, ())]
            warnings = [
                line for split in splits for line in list_warnings(metrics[split], split, metrics["protocol"])
            ]
        return [*self.list_overlaps(), *warnings]

    def read_record(self) -> dict[str, Any]:
        """Return ``run.json`` in the current format: the W&B ``id``, hashed ``settings`` and ``segments``."""
        if not self.record_file.exists():
            raise UserError(
                f"{self.record_file} is missing, so the run's code is unknown. "
                "Restore it, or delete the directory."
            )
        record = read_json(self.record_file, RUN_FORMAT, required=("id",))
        if "code" in record:
            uses_validation = self.best_checkpoint_file.exists() or (
                self.is_finished and "best_step" in self.read_metrics()
            )
            segment = convert_code_record(
                record.pop("code"), self.components, uses_validation=uses_validation
            )
            record |= {"format": RUN_FORMAT, "segments": [segment]}
        if "segments" not in record:
            raise UserError(f"{self.record_file} lacks 'segments'. Restore it, or delete the directory.")
        return record

    def save_segment(self, segment: Segment) -> None:
        """Add ``segment`` to the record, or extend it. Call this before saving the steps that it covers."""
        record = self.read_record()
        write_json(self.record_file, record | {"segments": merge_segment(record["segments"], segment)})

    def prepare_data(self) -> PreparedData:
        """Check the data set and decode it into the cache, unless that is done."""
        from uavseg.data.preparation import prepare_dataset

        quantile = self.config.augmentation.small_quantile
        return prepare_dataset(self.dataset.index, self.config.cache_dir, small_quantile=quantile)

    def explain_stale_training(self) -> list[str]:
        """Return the reasons why the installed code would train other weights; none if the run is current."""
        if not (self.checkpoint_file.exists() or self.is_finished):
            return []
        return explain_stale_training(self, self.read_record()["segments"])

    def explain_stale_scores(self) -> list[str]:
        """Return the reasons why the installed code would score the finished model differently."""
        if self.is_warmup or not self.is_finished:
            return []
        segments = self.read_record()["segments"]
        if not segments:
            return []
        state = self.read_metrics().get("scored_with", segments[-1]["components"][EVALUATION])
        return explain_stale_scores(self, state)

    def initialize_directory(self) -> None:
        """Write the settings, and a record with the segments of the warm-up and the teacher."""
        if self.record_file.exists():
            self.read_record()  # Refuses a newer release's directory before anything in it changes.
        remove_partial_files(self.directory)
        self.metrics_file.unlink(missing_ok=True)
        write_text(self.directory / "config.yaml", f"# uavseg never reads this.\n{self.format_settings()}")
        if self.checkpoint_file.exists():
            return
        segments = []
        if self.teacher is not None:
            segments += inherit_segments(self.teacher.read_record()["segments"], "teacher")
        if self.warmup is not None:
            segments += inherit_segments(self.warmup.read_record()["segments"], "warmup")
        record = {
            "format": RUN_FORMAT,
            "id": uuid.uuid4().hex[:12],
            "settings": self.settings,
            "warmup": None if self.warmup is None else self.warmup.directory.name,
            "segments": segments,
        }
        write_json(self.record_file, record)

    def archive_if_stale(self) -> None:
        """Move the directory to ``runs_dir/stale``, if the run is still stale once its lock is held."""
        with self.acquire_lock():
            if self.explain_stale_training() or self.explain_stale_scores():
                timestamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
                destination = self.config.runs_dir / "stale" / f"{self.directory.name}-{timestamp}"
                destination.parent.mkdir(exist_ok=True)
                self.directory.rename(destination)
                logger.info(f"Moved {self.directory} to {destination}.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the run's file lock, waiting for any other process that has it."""
        lock = FileLock(self.config.runs_dir / ".locks" / f"{self.key}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info(f"Another process is working on {self.directory}. Waiting for it.")
            lock.acquire(poll_interval=1)
        try:
            yield
        finally:
            lock.release()
