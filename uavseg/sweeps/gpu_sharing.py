"""Running several jobs on each GPU, within its free memory."""

import logging
import math
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from uavseg.errors import INTERRUPTED_EXIT_CODE
from uavseg.sweeps.processes import TrainingJob

logger = logging.getLogger(__name__)

# The GPU's libraries each report a failed allocation in their own words, and a full host kills a process.
RESOURCE_ERROR_PATTERN = re.compile(
    r"memory|alloc|CUDA (driver )?error|CUBLAS_STATUS|cuDNN|unable to find an engine"
    r"|by signal|exited unexpectedly",
    re.IGNORECASE,
)
LOG_TAIL_BYTES = 2000
SHARED_GPU_FILE = "shared-gpu"
"""Marks the directory of a stage whose ``train_seconds`` depend on other jobs."""


@dataclass
class SharedGpu:
    """A GPU, and the jobs that are running on it.

    Attributes:
        environment: The variables that make a job use it.
        memory_bytes: The memory that its jobs may use together.
        max_job_count: The limit on its concurrent jobs. A job that runs out of memory lowers it.
        running_jobs: Those jobs.
    """

    environment: dict[str, str]
    memory_bytes: float
    max_job_count: int
    running_jobs: list[GpuJob] = field(default_factory=list)

    def can_start(self, job: GpuJob) -> bool:
        """Return whether ``job`` fits beside the running jobs. An idle GPU accepts any job."""
        jobs = [*self.running_jobs, job]
        max_job_count = min(self.max_job_count, *(member.max_job_count for member in jobs))
        fits_memory = sum(member.peak_bytes for member in jobs) <= self.memory_bytes
        return not self.running_jobs or (len(jobs) <= max_job_count and fits_memory)


@dataclass(eq=False)
class GpuJob:
    """A job and its requirements.

    Attributes:
        job: The process to run.
        peak_bytes: Its measured peak of GPU memory. Infinite if that is unknown, so that it runs alone.
        max_job_count: The limit on the jobs of its GPU while it runs, itself included.
        peak_job_count: The highest number of those jobs during its latest attempt.
    """

    job: TrainingJob
    peak_bytes: float = math.inf
    max_job_count: float = math.inf
    peak_job_count: int = 0


class GpuScheduler:
    """Starts each job as soon as a GPU has room for it.

    A job that runs out of memory beside others resumes from its checkpoint beside fewer, and finally alone.

    Args:
        gpus: The GPUs to use.
        stop_file: Once this file exists, the running jobs save checkpoints, and no other starts.
        on_shared: Called with each job that runs beside another on its GPU.
    """

    def __init__(
        self, gpus: Sequence[SharedGpu], stop_file: Path, on_shared: Callable[[TrainingJob], object]
    ) -> None:
        self.gpus = gpus
        self.stop_file = stop_file
        self.on_shared = on_shared
        self.pending_jobs: list[GpuJob] = []
        self.ended_jobs: SimpleQueue[tuple[SharedGpu, GpuJob, bool]] = SimpleQueue()

    def run_jobs(self, jobs: Sequence[GpuJob]) -> None:
        """Run independent jobs, and return when all of them have ended, successfully or not."""
        self.pending_jobs = list(jobs)
        self._start_jobs()
        while any(gpu.running_jobs for gpu in self.gpus):
            gpu, job, lacked_resources = self.ended_jobs.get()
            gpu.running_jobs.remove(job)
            if lacked_resources and job.peak_job_count > 1:
                self._requeue_job(gpu, job)
            self._start_jobs()

    def _start_jobs(self) -> None:
        for job in [] if self.stop_file.exists() else list(self.pending_jobs):
            candidates = [gpu for gpu in self.gpus if gpu.can_start(job)]
            if not candidates:
                continue
            gpu = min(candidates, key=lambda candidate: len(candidate.running_jobs))
            self.pending_jobs.remove(job)
            gpu.running_jobs.append(job)
            job.peak_job_count = 0
            for member in gpu.running_jobs:
                if member.peak_job_count < 2 <= len(gpu.running_jobs):
                    self.on_shared(member.job)
                member.peak_job_count = max(member.peak_job_count, len(gpu.running_jobs))
            # A daemon, so that a second Ctrl-C ends the command at once.
            threading.Thread(target=self._run_job, args=(gpu, job), daemon=True).start()

    def _run_job(self, gpu: SharedGpu, job: GpuJob) -> None:
        lacked_resources = False
        try:
            status = job.job.run(gpu.environment, self.stop_file)
            if status not in (0, INTERRUPTED_EXIT_CODE):
                lacked_resources = _reports_resource_error(job.job.log_file)
        except Exception as error:
            lacked_resources = isinstance(error, OSError | MemoryError)
            logger.info(f"[{job.job.label}] The job could not be started: {error!r}")
        finally:
            self.ended_jobs.put((gpu, job, lacked_resources))

    def _requeue_job(self, gpu: SharedGpu, job: GpuJob) -> None:
        gpu.max_job_count = min(gpu.max_job_count, job.peak_job_count - 1)
        job.max_job_count = job.peak_job_count // 2
        self.pending_jobs.append(job)
        logger.info(
            f"[{job.job.label}] Memory ran out with {job.peak_job_count} jobs on its GPU. "
            f"The job will resume with at most {job.max_job_count}."
        )


def _reports_resource_error(log_file: Path) -> bool:
    tail = log_file.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace")
    return RESOURCE_ERROR_PATTERN.search(tail) is not None
