"""Translating Hydra's sweep syntax into Optuna distributions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Sweep
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from uavseg.errors import UserError

SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True)
class SearchSpace:
    """The overrides of a search.

    Attributes:
        fixed_overrides: Those that every trial has.
        distributions: The swept ones, by their key with its prefix. A choice is a value in Hydra's grammar.
    """

    fixed_overrides: list[str]
    distributions: dict[str, BaseDistribution]

    @classmethod
    def parse(cls, overrides: Sequence[Override]) -> Self:
        """Split parsed overrides into fixed and swept ones.

        Raises:
            UserError: No override is swept, or one has an invalid range.
        """
        swept_overrides = [override for override in overrides if override.is_sweep_override()]
        if not swept_overrides:
            raise UserError(
                "hydra/sweeper=optuna has nothing to search. Add an override such as loss.dice=0.3,0.7 or "
                "'schedule.learning_rate=tag(log,interval(1e-4,1e-2))'."
            )
        distributions = {}
        for override in sorted(swept_overrides, key=Override.get_key_element):
            try:
                distributions[override.get_key_element()] = _create_distribution(override)
            except ValueError as error:
                raise UserError(
                    f"{override.input_line} cannot be searched ({str(error).rstrip('.')}). Correct it."
                ) from error
        fixed_overrides = [
            str(override.input_line) for override in overrides if not override.is_sweep_override()
        ]
        return cls(fixed_overrides, distributions)

    def format_overrides(self, params: Mapping[str, Any]) -> list[str]:
        """Return a trial's swept overrides."""
        return [f"{key}={params[key]}" for key in self.distributions]

    def round_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Shorten the sampled floats, so that the printed overrides name exactly the trained run."""
        rounded = dict(params)
        for key, distribution in self.distributions.items():
            if isinstance(distribution, FloatDistribution):
                value = float(f"{params[key]:.{SIGNIFICANT_DIGITS}g}")
                rounded[key] = min(max(value, distribution.low), distribution.high)
        return rounded

    def iterate_probe_params(self) -> Iterator[dict[str, Any]]:
        """Yield a few points that together include every choice, and a value of every range."""
        values = {key: _list_probe_values(distribution) for key, distribution in self.distributions.items()}
        for index in range(max(map(len, values.values()))):
            yield {key: options[index % len(options)] for key, options in values.items()}


def _create_distribution(override: Override) -> BaseDistribution:
    sweep = override.value()
    tags = sweep.tags if isinstance(sweep, Sweep) else set()
    if tags - ({"log"} if isinstance(sweep, IntervalSweep) else set()):
        raise ValueError("the only tag is log, and it applies to interval()")
    if isinstance(sweep, IntervalSweep):
        low = cast(float, sweep.start)
        high = cast(float, sweep.end)
        if not math.isfinite(high - low):
            raise ValueError("its bounds must be finite")
        if isinstance(low, int) and isinstance(high, int):
            return IntDistribution(low, high, log=bool(tags))
        return FloatDistribution(low, high, log=bool(tags))
    if isinstance(sweep, RangeSweep):
        # As in a grid, a range excludes its stop value.
        values = sorted(sweep.range())
        if not values:
            raise ValueError("the range is empty")
        if isinstance(values[0], int):
            return IntDistribution(values[0], int(values[-1]), step=int(abs(sweep.step)))
        low = float(f"{values[0]:.12g}")
        return FloatDistribution(low, float(f"{values[-1]:.12g}"), step=abs(sweep.step))
    return CategoricalDistribution(sorted(set(override.sweep_string_iterator())))


def _list_probe_values(distribution: Any) -> Sequence[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    if distribution.step is None:
        return [(distribution.low + distribution.high) / 2]
    return [distribution.low, distribution.high]
