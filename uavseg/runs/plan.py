"""The stages that a set of runs still needs, in dependency order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter

from uavseg.config.schemas import StalePolicy
from uavseg.errors import UserError
from uavseg.runs.run import Run


@dataclass(frozen=True)
class TrainingPlan:
    """A set of runs to complete. Their state is read from disk at each access.

    Attributes:
        requested: The runs as a command requested them, duplicates included.
        labels: The names of the runs in progress messages, by run key. By default, a run is named by its
            ``logger.group`` and its seed.
    """

    requested: list[Run]
    labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def runs(self) -> list[Run]:
        """The distinct runs, in order of first request."""
        return _deduplicate(self.requested)

    @property
    def missing(self) -> list[Run]:
        """The distinct runs that are not complete."""
        return [run for run in self.runs if not run.is_complete]

    @property
    def dependencies(self) -> TrainingPlan:
        """The warm-ups and teachers, finished or not, that the missing runs need directly."""
        return TrainingPlan([stage for run in self.missing for stage in run.dependencies])

    @property
    def waves(self) -> list[list[Run]]:
        """The incomplete stages, grouped so that each depends only on stages of earlier groups."""
        stages = self._collect_incomplete_stages()
        indices = {stage.key: index for index, stage in enumerate(stages)}
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for index, stage in enumerate(stages):
            sorter.add(index, *(indices[need.key] for need in stage.dependencies if need.key in indices))
        sorter.prepare()
        waves = []
        while sorter.is_active():
            ready_indices = sorted(sorter.get_ready())
            waves.append([stages[index] for index in ready_indices])
            sorter.done(*ready_indices)
        return waves

    @property
    def pending(self) -> list[Run]:
        """The incomplete stages, each after its dependencies."""
        return [stage for wave in self.waves for stage in wave]

    @cached_property
    def stage_use_counts(self) -> Counter[str]:
        """The number of requested runs that include each stage, by stage key."""
        return Counter(stage.key for stage in self._iterate_requested_stages())

    @cached_property
    def stage_labels(self) -> dict[str, str]:
        """The name of each stage in progress messages, by stage key. A dependency is named by its runs."""
        has_several_datasets = len({run.config.dataset.name for run in self.runs}) > 1
        run_labels = {
            run.key: self.labels.get(run.key) or _get_default_label(run, with_dataset=has_several_datasets)
            for run in self.runs
        }
        uses: dict[str, list[str]] = {}
        for run in self.runs:
            for stage, label in _label_dependencies(run, run_labels[run.key]):
                uses.setdefault(stage.key, []).append(label)
        dependency_labels = {
            key: f"{first_label} and {len(other_labels)} more" if other_labels else first_label
            for key, (first_label, *other_labels) in uses.items()
        }
        return dependency_labels | run_labels

    def count_requested_steps(self) -> int:
        """Count the training steps if the requested runs shared no stage."""
        return sum(stage.steps for stage in self._iterate_requested_stages())

    def count_distinct_steps(self) -> int:
        """Count the training steps with each distinct stage trained once."""
        return sum(stage.steps for stage in _deduplicate(self._iterate_requested_stages()))

    def resolve_stale_runs(self, *, may_retrain: bool = True) -> None:
        """Apply each stage's ``stale`` setting if the code has changed since the stage was trained.

        Stale scores alone are no error if the saved model can be scored again, which training then does.

        Args:
            may_retrain: Whether training follows. If not, ``stale=retrain`` acts like ``stale=stop``.

        Raises:
            UserError: If a stage is stale, and is neither reused nor archived for retraining.
        """
        all_reasons = []
        stale_count = 0
        plan = self
        # Archiving a run can make its warm-up necessary again, so runs are checked before their dependencies.
        while plan.requested:
            for stage in plan.runs:
                if stage.config.stale is StalePolicy.reuse:
                    continue
                reasons = stage.explain_stale_training()
                can_rescore = may_retrain and (stage.model_file.exists() or stage.can_restore_model)
                if not can_rescore:
                    reasons += stage.explain_stale_scores()
                if not reasons:
                    continue
                if stage.config.stale is StalePolicy.retrain and may_retrain:
                    stage.archive_if_stale()
                else:
                    all_reasons += reasons
                    stale_count += 1
            plan = plan.dependencies
        if stale_count:
            raise UserError(
                f"{stale_count} of these runs are stale, because their code has changed since training:\n  "
                + "\n  ".join(dict.fromkeys(all_reasons))
                + "\nAdd stale=reuse to keep their results, or train with stale=retrain to replace them."
            )

    def _collect_incomplete_stages(self) -> list[Run]:
        """Return the missing runs, preceded by their incomplete direct and indirect dependencies."""
        missing = self.missing
        if not missing:
            return []
        dependencies = TrainingPlan([stage for run in missing for stage in run.dependencies])
        return _deduplicate([*dependencies._collect_incomplete_stages(), *missing])

    def _iterate_requested_stages(self) -> Iterator[Run]:
        for run in self.requested:
            yield from iterate_stages(run)


def iterate_stages(run: Run) -> Iterator[Run]:
    """Yield a run, its warm-up, and all stages of its teacher."""
    yield run
    if run.warmup is not None:
        yield run.warmup
    if run.teacher is not None:
        yield from iterate_stages(run.teacher)


def _get_default_label(run: Run, *, with_dataset: bool) -> str:
    config = run.config
    if config.logger.group is None:
        return run.directory.name
    prefix = f"{config.dataset.name}, " if with_dataset else ""
    return f"{prefix}{config.logger.group}, seed {config.seed}"


def _label_dependencies(run: Run, label: str) -> Iterator[tuple[Run, str]]:
    if run.warmup is not None:
        yield run.warmup, f"warm-up of {label}"
    if run.teacher is not None:
        yield run.teacher, f"teacher of {label}"
        yield from _label_dependencies(run.teacher, f"teacher of {label}")


def _deduplicate(stages: Iterable[Run]) -> list[Run]:
    """Keep the first stage of each key."""
    stages_by_key: dict[str, Run] = {}
    for stage in stages:
        stages_by_key.setdefault(stage.key, stage)
    return list(stages_by_key.values())
