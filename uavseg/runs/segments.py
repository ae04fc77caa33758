"""The segments of a run: which code, libraries and precision trained which of its steps."""

import platform
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal, TypedDict

from uavseg.runs.components import EVALUATION
from uavseg.runs.conditions import CONDITIONS
from uavseg.runs.provenance import ComponentState, explain_changes, get_component_states

if TYPE_CHECKING:
    from uavseg.runs.run import Run

RECORDED_LIBRARIES = ("uavseg", "torch", "pytorch-lightning", "timm", "albumentations", "numpy")

type StageRole = Literal["run", "warmup", "teacher"]


class Segment(TypedDict):
    """Consecutive steps that one process trained and saved.

    Attributes:
        stage: Whether the steps trained the run itself, its warm-up or its teacher.
        steps: The first step and the step after the last, zero-based. Empty for releases up to 0.2.
        components: The state of each component that ran.
        uses_validation: Whether validation scores affected the training, which then depends on evaluation.
        libraries: The versions of Python and of ``RECORDED_LIBRARIES``.
        precision: The training precision. None for releases up to 0.2.
        winograd: Whether the Winograd kernel was used. None for releases up to 0.2.
    """

    stage: StageRole
    steps: list[int]
    components: dict[str, ComponentState]
    uses_validation: bool
    libraries: dict[str, str]
    precision: str | None
    winograd: bool | None


def create_segment(run: Run, first_step: int, precision: str, *, winograd: bool) -> Segment:
    """Return a segment without steps, for the code and libraries of this process.

    Args:
        run: The run or warm-up in training.
        first_step: The zero-based step at which this process starts.
        precision: The name of the training precision.
        winograd: Whether the Winograd kernel is in use.
    """
    versions = {name: version(name) for name in RECORDED_LIBRARIES}
    return Segment(
        stage="run",
        steps=[first_step, first_step],
        components=get_component_states(run.components),
        uses_validation=False,
        libraries={"python": platform.python_version()} | versions,
        precision=precision,
        winograd=winograd,
    )


def merge_segment(segments: list[Segment], segment: Segment) -> list[Segment]:
    """Return a run's segments with the current one last.

    Args:
        segments: The recorded segments.
        segment: The current segment. It replaces the last recorded one if it only extends that one.
    """
    if segments and segments[-1]["steps"][:1] == segment["steps"][:1]:
        extended = segments[-1] | {"steps": segment["steps"], "uses_validation": segment["uses_validation"]}
        if extended == segment:
            return [*segments[:-1], segment]
    return [*segments, segment]


def inherit_segments(segments: Iterable[Segment], stage: StageRole) -> list[Segment]:
    """Relabel a dependency's segments for the run that builds on it.

    Args:
        segments: The dependency's segments. Those of its teacher keep their label.
        stage: The dependency's role, ``warmup`` or ``teacher``.
    """
    return [segment if segment["stage"] == "teacher" else segment | {"stage": stage} for segment in segments]


def explain_stale_training(run: Run, segments: Iterable[Segment]) -> list[str]:
    """Return the reasons why the installed code would train different weights; none if it would not.

    Args:
        run: The run, which decides whether a conditional revision applies.
        segments: Its recorded segments.
    """
    reasons = [
        reason
        for segment in segments
        for component, state in segment["components"].items()
        if component != EVALUATION or segment["uses_validation"]
        for reason in explain_changes(component, state, partial(_is_affected, run, segment["stage"]))
    ]
    return list(dict.fromkeys(reasons))


def explain_stale_scores(run: Run, state: ComponentState) -> list[str]:
    """Return the reasons why the installed code would score a model differently; none if it would not.

    Args:
        run: The model's run, which decides whether a conditional revision applies.
        state: The state of the evaluation component that computed the stored scores.
    """
    return explain_changes(EVALUATION, state, partial(_is_affected, run, "run"))


def _is_affected(run: Run, stage: StageRole, condition: str) -> bool:
    if stage == "teacher" and run.teacher is not None:
        return CONDITIONS[condition](run.teacher)
    return CONDITIONS[condition](run)
