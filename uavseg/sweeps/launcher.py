"""Submitting training jobs to the launcher that ``hydra/launcher`` selects."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from hydra import compose
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, read_write

from uavseg.config import Config
from uavseg.errors import UserError
from uavseg.runs.composition import open_configs
from uavseg.runs.run import Run
from uavseg.sweeps.gpu_sharing import SharedGpu
from uavseg.sweeps.processes import JobRunner, TrainingJob
from uavseg.sweeps.slurm import tolerate_lost_jobs

logger = logging.getLogger(__name__)


class _SweepConfigLoader(ConfigLoaderImpl):
    """Gives every job a copy of the sweep's config, where a Hydra launcher would compose one per job.

    The launcher reads only the ``hydra`` node of it. A job's settings are already resolved in its file.
    """

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        return copy.deepcopy(master_config)


@dataclass(frozen=True)
class JobLauncher:
    """An adapter that runs :class:`TrainingJob` objects through any Hydra launcher.

    Attributes:
        context: Hydra's config loader and callbacks.
        config: The composed config of the sweep, including its ``hydra`` node.
    """

    context: HydraContext
    config: DictConfig

    @property
    def sweep_directory(self) -> Path:
        """The directory of the jobs' settings files, the stop file and the slot locks."""
        return Path(self.config.hydra.sweep.dir)

    @property
    def is_slurm(self) -> bool:
        """Whether the jobs run on a Slurm cluster instead of on this machine."""
        return self.config.hydra.launcher._target_.endswith("SlurmLauncher")

    def check_node_counts(self, stages: Sequence[Run]) -> None:
        """Refuse a stage whose ``trainer.num_nodes`` is not the number of nodes that a job gets."""
        job_node_count = self.config.hydra.launcher.nodes if self.is_slurm else 1
        for node_count in {stage.config.trainer.num_nodes for stage in stages} - {job_node_count}:
            if self.is_slurm:
                raise UserError(
                    f"trainer.num_nodes={node_count} differs from hydra.launcher.nodes={job_node_count}. "
                    "Give all runs the same trainer.num_nodes, which also sets hydra.launcher.nodes."
                )
            raise UserError(
                f"trainer.num_nodes={node_count} requires hydra/launcher=slurm in a sweep or a table. "
                "Without Slurm, start uavseg train on each node for one run at a time."
            )

    def allocate_slots(self, configs: Sequence[Config]) -> list[dict[str, str]]:
        """Return the environment of each concurrent local job; none unless the launcher has ``n_jobs``."""
        if "n_jobs" not in self.config.hydra.launcher:
            return []
        from uavseg.sweeps.resources import allocate_slots

        return allocate_slots(configs, self.config.hydra.launcher.n_jobs)

    def find_shared_gpus(self, configs: Sequence[Config]) -> list[SharedGpu]:
        """Return the local GPUs whose jobs uavseg starts itself; none if Hydra's launcher must start them."""
        settings = self.config.hydra.launcher
        is_joblib = settings._target_.endswith("JoblibLauncher")
        # Only Hydra's launchers call a callback's on_job_start and on_job_end.
        if self.config.hydra.callbacks or not (is_joblib or settings._target_.endswith("BasicLauncher")):
            return []
        from uavseg.sweeps.resources import find_shared_gpus

        gpus = find_shared_gpus(configs, settings.n_jobs if is_joblib else 0, use_all_gpus=is_joblib)
        for gpu in gpus:
            gpu.environment |= {name: str(value) for name, value in self.config.hydra.job.env_set.items()}
        return gpus

    def run_jobs(self, jobs: dict[int, TrainingJob], slots: list[dict[str, str]]) -> None:
        """Run independent jobs, and return when all of them have ended, successfully or not.

        Args:
            jobs: The jobs by consecutive ``hydra.job.num``.
            slots: The result of :meth:`allocate_slots`.
        """
        runner = JobRunner(jobs, self.sweep_directory, slots, self.is_slurm)
        config = copy.deepcopy(self.config)  # after sweep_directory, so that it has the cached ${now:}
        if slots:
            with read_write(config.hydra):
                config.hydra.launcher.n_jobs = min(len(slots), len(jobs))
                config.hydra.launcher.batch_size = "1"
        loader = _SweepConfigLoader(self.context.config_loader.get_search_path())
        plugin = Plugins.instance().instantiate_launcher(
            HydraContext(loader, self.context.callbacks), runner, config
        )
        with tolerate_lost_jobs(config.hydra.launcher.submitit_folder) if self.is_slurm else nullcontext():
            for result in plugin.launch([[] for _ in jobs], initial_job_idx=min(jobs)):
                if result.status is JobStatus.FAILED:
                    logger.info(f"A job could not be started: {result._return_value!r}")


@contextmanager
def open_launcher(overrides: Sequence[str], config_dir: Path | None = None) -> Iterator[JobLauncher]:
    """Configure a launcher outside a Hydra application.

    Args:
        overrides: Those of any one run, which determine ``runs_dir`` and the GPUs of a Slurm job, and those
            of Hydra, such as ``hydra/launcher=joblib``.
        config_dir: A directory of additional config groups.
    """
    with open_configs(config_dir):
        config = compose("config", list(overrides), return_hydra_config=True)
        callbacks = Callbacks(config)
        callbacks.on_multirun_start(config=config, config_name="config")
        yield JobLauncher(HydraContext(GlobalHydra.instance().config_loader(), callbacks), config)
        callbacks.on_multirun_end(config=config, config_name="config")
