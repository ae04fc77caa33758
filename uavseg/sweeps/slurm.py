"""Connecting the nodes of a Slurm job, and continuing a sweep after Slurm loses one of its jobs."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uavseg.errors import UserError, truncate_message

logger = logging.getLogger(__name__)

# Below Linux's ephemeral ports. Jobs that share a node get different ports.
RENDEZVOUS_PORTS = range(20000, 30000)


def get_node_environment() -> dict[str, str]:
    """Translate the current Slurm job into the variables of ``trainer.num_nodes``; none for one node."""
    from submitit.slurm.slurm import SlurmJobEnvironment

    job = SlurmJobEnvironment()
    if job.num_nodes == 1:
        return {}
    port = RENDEZVOUS_PORTS[int(job.raw_job_id) % len(RENDEZVOUS_PORTS)]
    return {
        "NODE_RANK": str(job.node),
        "MASTER_ADDR": job.hostnames[0],
        "MASTER_PORT": os.environ.get("MASTER_PORT", str(port)),
    }


@contextmanager
def tolerate_lost_jobs(submitit_directory: str) -> Iterator[None]:
    """Wait for the remaining jobs of a launch, where Hydra's launcher raises at the first lost one.

    Args:
        submitit_directory: ``hydra.launcher.submitit_folder``, which ends in the job id placeholder ``%j``.

    Raises:
        UserError: If Slurm accepted no job.
    """
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    previous_job_ids = _list_job_ids(submitit_directory)
    try:
        yield
    except (FailedJobError, FailedSubmissionError, UncompletedJobError) as error:
        job_ids = _list_job_ids(submitit_directory) - previous_job_ids
        if not job_ids:
            raise UserError(
                f"Slurm rejected the jobs ({truncate_message(error)}). Check hydra.launcher.*."
            ) from error
        for job_id in sorted(job_ids):
            job: submitit.SlurmJob[int] = submitit.SlurmJob(submitit_directory, job_id)
            job.wait()
            if not job.paths.result_pickle.exists():
                logger.info(
                    f"Slurm job {job_id} ended in the state {job.state}. Its dependents will not start."
                )


def _list_job_ids(submitit_directory: str) -> set[str]:
    root = Path(submitit_directory.partition("%")[0])
    return {file.name.removesuffix("_submitted.pkl") for file in root.rglob("*_submitted.pkl")}
