"""Measuring the peak GPU memory of jobs: ``python -m uavseg.sweeps.memory_probe JOB.json ...``.

This has its own process, because a CUDA context would occupy memory until the sweep ends.
"""

import logging
import math
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from uavseg.runs.run import Run
from uavseg.sweeps.processes import JOB_ENVIRONMENT, TrainingJob, read_stage
from uavseg.training.estimate import estimate_training, read_peak_bytes
from uavseg.utils.local_code import inherit_import_directories

logger = logging.getLogger(__name__)


def measure_peak_bytes(stages: Mapping[TrainingJob, Run]) -> dict[TrainingJob, float]:
    """Return the peak memory of each job, or infinity if it cannot be measured. Measurements are cached."""
    peaks = {job: read_peak_bytes(stage) for job, stage in stages.items()}
    unmeasured_jobs = [job for job, peak in peaks.items() if peak is None]
    if unmeasured_jobs:
        logger.info(f"Measuring the GPU memory of {len(unmeasured_jobs)} jobs, to run several at once.")
        files = [str(job.settings_file) for job in unmeasured_jobs]
        command = [sys.executable, "-m", "uavseg.sweeps.memory_probe", *files]
        subprocess.run(command, env=JOB_ENVIRONMENT | dict(os.environ), capture_output=True, check=False)
        peaks |= {job: read_peak_bytes(stages[job]) for job in unmeasured_jobs}
    for job in (job for job, peak in peaks.items() if peak is None):
        logger.info(f"[{job.label}] Its memory could not be measured, so the job gets a GPU to itself.")
    return {job: math.inf if peak is None else peak for job, peak in peaks.items()}


def fill_cache(settings_files: list[str]) -> None:
    """Measure each stage that the cache lacks. A stage that fails here reports its error as a job."""
    inherit_import_directories()
    for file in settings_files:
        with suppress(Exception):
            stage = read_stage(Path(file))
            if read_peak_bytes(stage) is None:
                estimate_training([stage])


if __name__ == "__main__":
    fill_cache(sys.argv[1:])
