"""Hydra sweepers that skip finished runs, and train dependencies first.

Hydra imports every installed plugin in every application, so uavseg is imported only when a sweep starts.
"""

from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from uavseg.sweeps.launcher import JobLauncher
    from uavseg.sweeps.search import Search


class WaveSweeper(Sweeper):
    """Expands a sweep like Hydra's basic sweeper, and passes its runs to :mod:`uavseg.sweeps`.

    Args:
        params: Sweep expressions by config key, as for the basic sweeper.
    """

    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        """Store what the launcher needs.

        Args:
            hydra_context: Hydra's config loader and callbacks.
            task_function: Unused, because every job runs :mod:`uavseg.sweeps.worker`.
            config: The composed config of the sweep.
        """
        self.context = hydra_context
        self.sweep_config = config

    def sweep(self, arguments: list[str]) -> None:
        """Train the Cartesian product of ``params`` and the command line's overrides."""
        from uavseg.sweeps.multirun import run_sweep

        run_sweep(self._expand_overrides(arguments), self._create_launcher())

    def print_plan(self, arguments: list[str]) -> None:
        """Print what :meth:`sweep` would train."""
        from uavseg.sweeps.multirun import plan_sweep
        from uavseg.sweeps.plan_summary import print_run_plan

        print_run_plan(plan_sweep(self._expand_overrides(arguments), self._create_launcher()))

    def _create_launcher(self) -> JobLauncher:
        from uavseg.sweeps.launcher import JobLauncher

        return JobLauncher(self.context, self.sweep_config)

    def _parse_overrides(self, arguments: list[str]) -> list[Override]:
        """Return the last override of each key, so that the command line takes precedence over ``params``."""
        parser = OverridesParser.create(config_loader=self.context.config_loader)
        overrides = parser.parse_overrides(
            [*(f"{key}={value}" for key, value in self.params.items()), *arguments]
        )
        return list({override.get_key_element(): override for override in overrides}.values())

    def _expand_overrides(self, arguments: list[str]) -> list[list[str]]:
        from uavseg.errors import UserError

        overrides = self._parse_overrides(arguments)
        for override in overrides:
            if override.is_interval_sweep():
                raise UserError(
                    f"{override.input_line} is continuous, so a grid cannot enumerate it. Add "
                    "hydra/sweeper=optuna to search it, or sweep over a list such as seed=0,1 or a range."
                )
        (overrides_per_run,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
        return overrides_per_run


class OptunaSweeper(WaveSweeper):
    """Samples the swept overrides with Optuna. Hydra's own plugin requires Optuna 2.

    Args:
        params: Sweep expressions by config key.
        **settings: The fields of :class:`uavseg.sweeps.search.SearchSettings`.
    """

    def __init__(self, params: dict[str, str] | None = None, **settings: Any) -> None:
        super().__init__(params)
        self.settings = settings

    def sweep(self, arguments: list[str]) -> None:
        """Start or continue the search, and print its best trial."""
        self._create_search(arguments).run()

    def print_plan(self, arguments: list[str]) -> None:
        """Print the stored trials, and a sample of the remaining ones."""
        self._create_search(arguments).print_plan()

    def _create_search(self, arguments: list[str]) -> Search:
        from uavseg.config.parsing import parse_settings
        from uavseg.errors import require_extra

        with require_extra("search", "hydra/sweeper=optuna"):
            from uavseg.sweeps.search import Search, SearchSettings
            from uavseg.sweeps.search_space import SearchSpace

        settings = parse_settings(SearchSettings, self.settings, "hydra.sweeper")
        return Search(SearchSpace.parse(self._parse_overrides(arguments)), settings, self._create_launcher())
