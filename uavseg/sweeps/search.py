"""The hyperparameter search behind ``uavseg train -m hydra/sweeper=optuna``."""

import logging
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import distribution_to_json

from uavseg.config.constraints import NonNegativeInt, PositiveInt, require
from uavseg.errors import JobsFailedError, UserError
from uavseg.runs.composition import translate_hydra_errors
from uavseg.runs.identity import is_hashed
from uavseg.runs.objective import get_objective_value, resolve_objective
from uavseg.runs.plan import TrainingPlan
from uavseg.runs.run import Run
from uavseg.runs.unused_settings import UnusedOverrides, check_overrides_used
from uavseg.sweeps.launcher import JobLauncher
from uavseg.sweeps.multirun import compose_sweep_run
from uavseg.sweeps.plan_summary import print_run_plan
from uavseg.sweeps.result import collect_result, print_result
from uavseg.sweeps.scheduler import describe_failure, launch
from uavseg.sweeps.search_space import SearchSpace
from uavseg.sweeps.study import Trial, read_study, sample_trial, write_study
from uavseg.utils.console import format_percent
from uavseg.utils.hashing import hash_json
from uavseg.utils.seed import derive_seed

logger = logging.getLogger(__name__)

# Part of every DivergenceError. That failure would repeat, whereas others can depend on the machine.
DIVERGENCE_MESSAGE = "became infinite or NaN"
# These are not hashed themselves, but select a run's data or other settings.
INDIRECT_KEYS = ("dataset", "recipe")


class SamplerName(Enum):
    """The values of ``hydra.sweeper.sampler``."""

    tpe = "tpe"
    random = "random"


@dataclass
class SearchSettings:
    """The keys of conf/hydra/sweeper/optuna.yaml."""

    n_trials: PositiveInt
    n_jobs: PositiveInt | None
    objective: str
    sampler: SamplerName
    n_startup_trials: NonNegativeInt
    seed: int
    study_name: str | None

    def __post_init__(self) -> None:
        require(
            self.study_name is None or re.fullmatch(r"\w[\w.-]*", self.study_name) is not None,
            f"hydra.sweeper.study_name={self.study_name} may contain only letters, digits, '_', '.' and '-'",
        )


class Search:
    """Samples trials, trains their runs through a launcher, and stores the study after each change.

    Args:
        space: The fixed and the swept overrides.
        settings: The ``hydra.sweeper`` settings.
        launcher: The launcher of the running Hydra application.

    Raises:
        UserError: The fixed overrides or the objective are invalid.
    """

    def __init__(self, space: SearchSpace, settings: SearchSettings, launcher: JobLauncher) -> None:
        self.space = space
        self.settings = settings
        self.launcher = launcher
        self.probe_runs = self._compose_probe_runs()
        objectives = {
            resolve_objective(settings.objective, run.config.task_type, "hydra.sweeper.objective")
            for run in self.probe_runs
        }
        if len(objectives) > 1:
            raise UserError(
                "This search has segmentation and drone models. Set hydra.sweeper.objective to one score."
            )
        (self.objective,) = objectives
        self.definition: dict[str, Any] = {
            "overrides": sorted(item for item in space.fixed_overrides if _affects_result(item)),
            "ranges": {key: distribution_to_json(value) for key, value in space.distributions.items()},
            "objective": self.objective,
            "sampler settings": [settings.sampler.value, settings.n_startup_trials, settings.seed],
        }
        config = self.probe_runs[0].config
        default_name = re.sub(r"[^\w.-]", "_", f"{config.dataset.name}-{hash_json(self.definition)[:12]}")
        self.study_file = config.runs_dir / "searches" / f"{settings.study_name or default_name}.log"
        self.trials: list[Trial] = []
        self.runs: dict[int, Run] = {}

    def run(self) -> None:
        """Complete the stored trials, add trials up to ``n_trials``, and print the best.

        Raises:
            JobsFailedError: No trial has an objective.
        """
        lock = FileLock(self.study_file.parent.parent / ".locks" / f"search-{self.study_file.stem}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(
                f"Another process is running the search {self.study_file}. Wait for it, or stop it. "
                "To train several trials at once, set hydra.sweeper.n_jobs."
            ) from None
        try:
            pending_trials = self._load_trials()
            logger.info(
                f"Study: {self.study_file}, with {len(self.trials)} of {self.settings.n_trials} trials."
            )
            self._train_trials(pending_trials)
            batch_size = self._get_batch_size()
            while len(self.trials) < self.settings.n_trials:
                self._train_trials(
                    self._add_trials(min(batch_size, self.settings.n_trials - len(self.trials)))
                )
        finally:
            lock.release()
        self._print_results()

    def print_plan(self) -> None:
        """Print the runs of the stored trials and of a sample of the remaining ones. Nothing is stored."""
        trials = self._load_trials()
        print(f"Study: {self.study_file}, with {len(self.trials)} of {self.settings.n_trials} trials.")
        new_trials = self._add_trials(self.settings.n_trials - len(self.trials))
        if new_trials and self.settings.sampler is SamplerName.tpe:
            print("The new trials are a sample, because tpe chooses them from the scores of earlier ones.")
        for trial in new_trials:
            if trial.error is not None:
                print(f"{self._get_label(trial)}  invalid: {trial.error}")
        print_run_plan(self._create_plan([*trials, *new_trials]))

    def _compose(self, params: dict[str, object]) -> tuple[Run, UnusedOverrides]:
        with translate_hydra_errors():
            overrides = [*self.space.fixed_overrides, *self.space.format_overrides(params)]
            return compose_sweep_run(overrides, self.launcher)

    def _compose_probe_runs(self) -> list[Run]:
        """Report a mistake that all trials would share, before any of them is stored."""
        compositions = []
        errors = []
        for params in self.space.iterate_probe_params():
            try:
                compositions.append(self._compose(params))
            except UserError as error:
                errors.append(error)
        if not compositions:
            raise errors[0]
        check_overrides_used(unused_overrides for _, unused_overrides in compositions)
        return [run for run, _ in compositions]

    def _compose_trial(self, trial: Trial) -> None:
        """Store the trial's run, or the reason why it has none."""
        try:
            self.runs[trial.number], _ = self._compose(trial.params)
        except UserError as error:
            trial.value = None
            trial.error = str(error)

    def _load_trials(self) -> list[Trial]:
        """Read the study, and return the trials whose runs must be completed or checked for staleness."""
        self.trials = read_study(self.study_file, self.definition)
        ranked_trials = self._rank_trials()
        pending_trials = []
        for trial in self.trials:
            self._compose_trial(trial)
            run = self.runs.get(trial.number)
            if run is None:
                continue
            is_same_run = run.directory.name == trial.run_name
            has_diverged = DIVERGENCE_MESSAGE in (trial.error or "")
            # Deleting the runs of all but the best trial frees their space, and must not train them again.
            is_deleted = trial in ranked_trials[1:] and not run.directory.exists()
            if not (is_same_run and (has_diverged or is_deleted)):
                trial.error = None
                pending_trials.append(trial)
        return pending_trials

    def _get_batch_size(self) -> int:
        if self.settings.n_jobs is not None:
            return self.settings.n_jobs
        return max(1, len(self.launcher.allocate_slots([run.config for run in self.probe_runs])))

    def _add_trials(self, trial_count: int) -> list[Trial]:
        first_number = len(self.trials)
        for number in range(first_number, first_number + trial_count):
            # A seed for each trial, so that a resumed search neither repeats nor skips a sample.
            seed = derive_seed(self.settings.seed, "trial", number) % 2**32
            sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
            if self.settings.sampler is SamplerName.tpe:
                sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=self.settings.n_startup_trials
                )
            self.trials.append(sample_trial(self.space, self.trials, sampler))
            self._compose_trial(self.trials[-1])
        return self.trials[first_number:]

    def _create_plan(self, trials: Sequence[Trial]) -> TrainingPlan:
        valid_trials = [trial for trial in trials if trial.error is None]
        labels = {self.runs[trial.number].key: self._get_label(trial) for trial in reversed(valid_trials)}
        return TrainingPlan([self.runs[trial.number] for trial in valid_trials], labels)

    def _train_trials(self, trials: Sequence[Trial]) -> None:
        if not trials:
            return
        self._create_plan(trials).resolve_stale_runs()
        for trial in trials:
            if trial.error is None and not self.runs[trial.number].is_complete:
                self._check_trial(trial)
        unreported_trials = [trial for trial in trials if trial.value is None]
        self._save_study()
        plan = self._create_plan(trials)
        if plan.missing:
            with suppress(JobsFailedError):
                launch(plan, self.launcher)
        for trial in trials:
            if trial.error is None:
                self._read_objective(trial)
        self._save_study()
        for trial in unreported_trials:
            logger.info(f"{self._get_label(trial)}: {self._describe_outcome(trial)}")

    def _check_trial(self, trial: Trial) -> None:
        """Fail only this trial if its networks cannot be built, where ``launch`` would refuse the batch."""
        from uavseg.training.preflight import check_stages

        trial.value = None
        stages = TrainingPlan([self.runs[trial.number]]).pending
        try:
            check_stages(stages, fetch_weights=False, on_cluster=self.launcher.is_slurm)
        except UserError as error:
            trial.error = str(error)

    def _read_objective(self, trial: Trial) -> None:
        run = self.runs[trial.number]
        trial.run_name = run.directory.name
        if not run.is_complete:
            trial.error = describe_failure(run)
            return
        trial.value = get_objective_value(run.read_metrics(), self.objective)
        if trial.value is None:
            trial.error = f"val {self.objective} is undefined in {run.metrics_file}."

    def _save_study(self) -> None:
        write_study(self.study_file, self.space, self.trials, self.definition)

    def _get_label(self, trial: Trial) -> str:
        return f"trial {trial.number}, {shlex.join(self.space.format_overrides(trial.params))}"

    def _describe_outcome(self, trial: Trial) -> str:
        if trial.error is not None:
            return f"failed: {trial.error}"
        return f"val {self.objective} {format_percent(trial.value)}"

    def _rank_trials(self) -> list[Trial]:
        """Return the trials that have an objective, the best first."""
        scored_trials = [trial for trial in self.trials if trial.value is not None]
        return sorted(scored_trials, key=lambda trial: -(trial.value or 0))

    def _print_results(self) -> None:
        ranked_trials = self._rank_trials()
        if not ranked_trials:
            raise JobsFailedError(
                f"All {len(self.trials)} trials failed. Correct the cause, and run the same command again. "
                f"The first failure: {self.trials[0].error}"
            )
        for trial in self.trials:
            score = "failed" if trial.value is None else self._describe_outcome(trial)
            print(f"{score}  {self._get_label(trial)}")
        best_trial = ranked_trials[0]
        best_run = self.runs[best_trial.number]
        print(
            f"\nBest of {len(self.trials)} trials ({len(self.trials) - len(ranked_trials)} failed): "
            f"trial {best_trial.number}, {self._describe_outcome(best_trial)}"
        )
        print(f"Overrides: {shlex.join(self.space.format_overrides(best_trial.params))}")
        print(f"Run: {best_run.directory}")
        if best_run.is_finished:
            print_result(best_run)
            collect_result(best_run)


def _affects_result(override: str) -> bool:
    key = override.lstrip("+~").partition("=")[0]
    return is_hashed(key) or key.partition(".")[0] in INDIRECT_KEYS
