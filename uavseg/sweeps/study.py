"""The trials of a search: sampling the next one, and storing them as an Optuna journal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from uavseg.errors import UserError, truncate_message
from uavseg.sweeps.search_space import SearchSpace
from uavseg.utils.files import write_atomically

STUDY_NAME = "uavseg"
WORST_SCORE = 0.0


@dataclass
class Trial:
    """One point of a search. It is pending until it has a ``value`` or an ``error``.

    Attributes:
        number: Its index in the study.
        params: The values of the swept overrides.
        run_name: The name of its run's directory, once composed.
        value: The objective.
        error: Why it has no objective.
    """

    number: int
    params: dict[str, Any]
    run_name: str | None = None
    value: float | None = None
    error: str | None = None

    @property
    def state(self) -> TrialState:
        """The trial's state in Optuna."""
        if self.value is not None:
            return TrialState.COMPLETE
        return TrialState.RUNNING if self.error is None else TrialState.FAIL


def sample_trial(space: SearchSpace, trials: Sequence[Trial], sampler: optuna.samplers.BaseSampler) -> Trial:
    """Sample the trial that follows ``trials``.

    Args:
        space: The swept overrides.
        trials: All earlier trials, including pending ones.
        sampler: A new sampler.
    """
    with _silence_optuna():
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in trials:
            # Samplers ignore a failed trial, and would keep sampling the region in which runs diverge.
            sampled_trial = (
                trial if trial.error is None else Trial(trial.number, trial.params, value=WORST_SCORE)
            )
            study.add_trial(_freeze_trial(sampled_trial, space))
        return Trial(len(trials), space.round_params(study.ask(space.distributions).params))


def write_study(path: Path, space: SearchSpace, trials: Sequence[Trial], definition: dict[str, Any]) -> None:
    """Replace a study's file atomically. Optuna cannot update a finished trial whose run was scored again.

    Args:
        path: The journal file.
        space: The swept overrides.
        trials: All trials.
        definition: What identifies the search.
    """
    with _silence_optuna(), write_atomically(path) as temporary_path:
        storage = _open_storage(temporary_path)
        study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction="maximize")
        study.set_user_attr("definition", definition)
        study.add_trials(_freeze_trial(trial, space) for trial in trials)


def read_study(path: Path, definition: dict[str, Any]) -> list[Trial]:
    """Return the stored trials; none if the file does not exist.

    Args:
        path: The journal file.
        definition: What identifies the search.

    Raises:
        UserError: The file is damaged, or belongs to another search.
    """
    if not path.exists():
        return []
    try:
        study = optuna.load_study(study_name=STUDY_NAME, storage=_open_storage(path))
        stored_definition = study.user_attrs["definition"]
        trials = [
            Trial(trial.number, trial.params, trial.user_attrs["run"], trial.value, trial.user_attrs["error"])
            for trial in study.trials
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is damaged ({truncate_message(error)}). Restore it, or delete it: "
            "the search then starts again and reuses its finished runs."
        ) from error
    if differences := [name for name, value in definition.items() if stored_definition.get(name) != value]:
        raise UserError(
            f"{path} stores a search with other {' and '.join(differences)}. "
            "Choose another hydra.sweeper.study_name. Finished runs are reused under any name."
        )
    return trials


def _open_storage(path: Path) -> JournalStorage:
    # The default lock is a symbolic link, which Windows restricts.
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def _freeze_trial(trial: Trial, space: SearchSpace) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=trial.state,
        value=trial.value,
        params=trial.params,
        distributions=space.distributions,
        user_attrs={"run": trial.run_name, "error": trial.error},
    )


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
