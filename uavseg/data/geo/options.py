"""The settings of ``dataset=geo``. Their descriptions are in ``conf/dataset/geo.yaml``."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from annotated_types import Interval

from uavseg.config.constraints import NonNegativeInt, PositiveFloat, require
from uavseg.config.parsing import parse_settings
from uavseg.errors import UserError

DEFAULT_CLASS_FIELD = "class"
_LAYOUT_TARGET = "uavseg.data.layouts.geo.Geo"
_BLOCK_SIZE_PER_GAP = 16


@dataclass(frozen=True)
class GeoOptions:
    """How maps and their labels are read and divided."""

    class_field: str | None = DEFAULT_CLASS_FIELD
    layers: list[str] | str | None = None
    background: str | None = None
    gsd: PositiveFloat | None = None
    block_size: Annotated[int, Interval(ge=32, le=4096)] | None = None
    gap: NonNegativeInt | None = None

    def __post_init__(self) -> None:
        require(
            self.background is None or bool(self.background.strip()),
            f"dataset.background='{self.background}' must be the name of a class, or null",
        )

    @property
    def layer_names(self) -> list[str]:
        """The selected layers. Empty if they are chosen automatically."""
        return [self.layers] if isinstance(self.layers, str) else self.layers or []

    def get_gap(self, block_size: int) -> int:
        """Return the minimum distance in pixels between a scored pixel and the blocks of another split."""
        return block_size // _BLOCK_SIZE_PER_GAP if self.gap is None else self.gap


def select_stored_options(dataset_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a ``dataset`` group that a model stores: the non-default ones of ``geo``."""
    if dataset_values.get("_target_") != _LAYOUT_TARGET:
        return {}
    defaults = asdict(GeoOptions())
    return {key: value for key, value in dataset_values.items() if defaults.get(key, value) != value}


def apply_stored_options(dataset_values: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a ``dataset`` group with the result of :func:`select_stored_options`, if its layout is ``geo``.

    Args:
        dataset_values: The plain values of the group.
        options: The settings from a model file, which is not trusted.

    Raises:
        UserError: An option is not a field of ``GeoOptions``, or Hydra would evaluate it.
    """
    if dataset_values.get("_target_") != _LAYOUT_TARGET:
        return dict(dataset_values)
    parse_settings(GeoOptions, options, "The model's dataset_options")
    if "${" in repr(options):
        raise UserError(f"The model's dataset_options={options} contain an interpolation. Train it again.")
    return {**dataset_values, **options}
