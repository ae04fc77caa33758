"""Typed settings. Their defaults and descriptions are in the YAML files of ``uavseg.conf``."""

from uavseg.config.constraints import require
from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import Config, ExtensibleSettings, LossSettings, ScheduleSettings

__all__ = ["Config", "ExtensibleSettings", "LossSettings", "ScheduleSettings", "parse_settings", "require"]
