"""A Hydra config loader that merges each selection of config files once."""

import copy
from functools import lru_cache
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

PRIMARY_CONFIG = "config"


class CachingConfigLoader(ConfigLoaderImpl):
    """Reuses the merged files for compositions that differ only in values, such as the seeds of a table.

    An edited file is not read again, so an instance must not outlive its command.
    """

    def __init__(self, config_search_path: ConfigSearchPath) -> None:
        super().__init__(config_search_path)
        self._merged_configs: dict[tuple[RunMode, tuple[str, ...]], DictConfig] = {}

    def _load_configuration_impl(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        parsed = [_parse_override(line) for line in overrides]
        # Another primary config, or an override of Hydra's, can change the search path and so the groups.
        if config_name != PRIMARY_CONFIG or any(map(_needs_full_composition, parsed)):
            return super()._load_configuration_impl(
                config_name, overrides, run_mode, from_shell, validate_sweep_overrides
            )
        choices = [str(override.input_line) for override in parsed if self._is_choice(override)]
        key = (run_mode, tuple(choices))
        if key not in self._merged_configs:
            self._merged_configs[key] = super()._load_configuration_impl(config_name, choices, run_mode)
        config = copy.deepcopy(self._merged_configs[key])
        self._apply_overrides_to_config([item for item in parsed if item.input_line not in choices], config)

        job = config.hydra.job
        job.override_dirname = get_overrides_dirname(parsed, **job.config.override_dirname)
        config.hydra.overrides.task = list(overrides)
        config.hydra.runtime.cwd = str(Path.cwd())
        return config

    def _is_choice(self, override: Override) -> bool:
        return self.repository.group_exists(override.key_or_group) and not isinstance(override.value(), dict)


def _needs_full_composition(override: Override) -> bool:
    return override.is_sweep_override() or override.key_or_group.startswith("hydra")


@lru_cache(maxsize=1024)
def _parse_override(line: str) -> Override:
    return OverridesParser.create().parse_overrides([line])[0]
