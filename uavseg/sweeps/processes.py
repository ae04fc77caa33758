"""Running each training stage in a separate process, and stopping those processes gracefully."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from uavseg.errors import INTERRUPTED_EXIT_CODE, UserError
from uavseg.runs.datasets import FingerprintedIndex
from uavseg.runs.run import RUN_FORMAT, Run
from uavseg.sweeps.slurm import get_node_environment
from uavseg.utils.console import configure_logging
from uavseg.utils.files import read_json, write_json

logger = logging.getLogger(__name__)

INTERRUPTED_MESSAGE = "Stopped. Run the same command again to resume."
POLL_INTERVAL_SECONDS = 0.2
# How long a job waits for Slurm to requeue it after a signal has interrupted its training.
REQUEUE_TIMEOUT_SECONDS = 120
# Environment variables instead of interpreter flags, because the other DDP ranks inherit them.
JOB_ENVIRONMENT = {
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",  # import nothing from the working directory
    "TORCH_CPP_LOG_LEVEL": "ERROR",  # DDP warns about an option that is set deliberately
}


@dataclass(frozen=True)
class TrainingJob:
    """One training stage, serialized for :mod:`uavseg.sweeps.worker`.

    Attributes:
        label: The prefix of the job's log lines on the console.
        settings_file: The JSON file with the stage's resolved settings.
        log_file: The file to which the process's stdout and stderr are appended.
    """

    label: str
    settings_file: Path
    log_file: Path

    @classmethod
    def from_stage(cls, stage: Run, label: str, directory: Path) -> Self:
        """Write the settings file of a stage, and return its job.

        Args:
            stage: The run or warm-up to train.
            label: The prefix of the job's log lines.
            directory: Where to write the settings file. The job's machine must be able to read it.
        """
        settings_file = directory / f"{stage.key}.json"
        content = {"format": RUN_FORMAT, "key": stage.key, "warmup": stage.is_warmup, "values": stage.values}
        write_json(settings_file, content)
        return cls(label, settings_file, stage.log_file)

    def for_node(self, node_rank: str) -> Self:
        """Return the job of a node other than 0, whose log stays outside the run's directory."""
        log_file = self.settings_file.with_suffix(f".node{node_rank}.log")
        return replace(self, log_file=log_file)

    def run(self, environment: dict[str, str], stop_file: Path) -> int:
        """Train in a child process, and forward its log to the console.

        The child saves a checkpoint and exits when its stdin closes, which also happens if this process dies.

        Args:
            environment: Variables that override the inherited ones.
            stop_file: The child's stdin is closed once this file exists.

        Returns:
            The child's exit status, or the negated number of the signal that killed it.
        """
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "uavseg.sweeps.worker", "--", str(self.settings_file)]
        environment = JOB_ENVIRONMENT | dict(os.environ) | environment
        with (
            self.log_file.open("ab", buffering=0) as log_writer,
            self.log_file.open(encoding="utf-8", errors="replace") as log_reader,
        ):
            log_reader.seek(0, os.SEEK_END)
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log_writer, stderr=log_writer, env=environment
            ) as process:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(POLL_INTERVAL_SECONDS)
                    status = process.returncode
                    if status is not None and status < 0:
                        log_writer.write(f"Killed by signal {-status}, possibly out of memory.\n".encode())
                    for line in log_reader.readlines():
                        logger.info(f"[{self.label}] {line.rstrip()}")
                    if status is not None:
                        return status
                    if stop_file.exists() and process.stdin is not None:
                        process.stdin.close()


@dataclass(frozen=True)
class JobRunner:
    """The task function that a Hydra launcher calls once per job, possibly on another machine.

    Attributes:
        jobs: The jobs by ``hydra.job.num``.
        sweep_directory: The directory of the stop file and the slot locks, visible to every machine.
        slots: One environment for each job that may run concurrently on this machine. Empty for no limit.
        is_slurm: Whether an interrupted job must wait for Slurm to requeue it.
        scheduler_pid: The process that launched the jobs.
    """

    jobs: dict[int, TrainingJob]
    sweep_directory: Path
    slots: list[dict[str, str]]
    is_slurm: bool = False
    scheduler_pid: int = field(default_factory=os.getpid)

    def __call__(self, _: DictConfig) -> int:
        """Run the current Hydra job, and return its exit status."""
        if os.getpid() != self.scheduler_pid:
            configure_logging()  # a launcher's worker process has no handler for the job's log lines
            # The scheduler handles Ctrl-C through the stop file, so that every job saves a checkpoint.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        job = self.jobs[HydraConfig.get().job.num]
        stop_file = get_stop_file(self.sweep_directory)
        node_environment = get_node_environment() if self.is_slurm else {}
        if node_environment.get("NODE_RANK", "0") != "0":
            job = job.for_node(node_environment["NODE_RANK"])
        with self._acquire_slot() as environment:
            while not stop_file.exists():
                status = job.run(environment | node_environment, stop_file)
                is_preempted = self.is_slurm and status == INTERRUPTED_EXIT_CODE and not stop_file.exists()
                if not is_preempted:
                    return status
                time.sleep(REQUEUE_TIMEOUT_SECONDS)  # returning would tell the scheduler that the job ended
        return INTERRUPTED_EXIT_CODE

    @contextmanager
    def _acquire_slot(self) -> Iterator[dict[str, str]]:
        """Block until a slot is free, then lock it and yield its environment."""
        if not self.slots:
            yield {}
            return
        while True:
            for index, environment in enumerate(self.slots):
                try:
                    lock = FileLock(self.sweep_directory / f"slot{index}.lock").acquire(timeout=0)
                except Timeout:
                    continue
                with lock:
                    yield environment
                return
            time.sleep(POLL_INTERVAL_SECONDS)


def get_stop_file(sweep_directory: Path) -> Path:
    """Return the file whose existence tells every job of a sweep to save a checkpoint and exit."""
    return sweep_directory / "stop"


@contextmanager
def stop_jobs_on_signal(sweep_directory: Path) -> Iterator[Path]:
    """Create the stop file on the first SIGINT or SIGTERM, and raise ``KeyboardInterrupt`` on the second.

    Yields:
        The path of the stop file.
    """
    stop_file = get_stop_file(sweep_directory)

    def request_stop(*_: Any) -> None:
        if stop_file.exists():
            raise KeyboardInterrupt
        stop_file.touch()

    sweep_directory.mkdir(parents=True, exist_ok=True)
    stop_file.unlink(missing_ok=True)
    is_main_thread = threading.current_thread() is threading.main_thread()  # No other may set a handler.
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, request_stop) for number in signal_numbers}
    try:
        yield stop_file
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def read_stage(settings_file: Path) -> Run:
    """Return the stage that :meth:`TrainingJob.from_stage` wrote to ``settings_file``.

    Raises:
        UserError: The stage's data or initial weights have changed since.
    """
    job = read_json(settings_file, RUN_FORMAT)
    stage = Run(job["values"], FingerprintedIndex.open(job["values"]), is_warmup=job["warmup"])
    if stage.key != job["key"]:
        raise UserError(
            f"The data or the initial weights changed after the sweep started: the key of run {job['key']} "
            f"is now {stage.key}. Run the command again."
        )
    return stage
