"""Range constraints for settings. :func:`uavseg.config.parsing.parse_settings` enforces them."""

from typing import Annotated

from annotated_types import Ge, Gt, Interval, MultipleOf

from uavseg.errors import UserError

SIZE_MULTIPLE = 32

# OmegaConf cannot read aliases that the `type` statement defines.
PositiveInt = Annotated[int, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
UnitInterval = Annotated[float, Interval(ge=0, le=1)]
InputSize = Annotated[int, Gt(0), MultipleOf(SIZE_MULTIPLE)]


def require(condition: bool, problem: str) -> None:
    """Raise a ``UserError`` for a combination of settings that no range constraint can express.

    Args:
        condition: Whether the settings are valid.
        problem: One sentence, without its period, that names the keys and their values.
    """
    if not condition:
        raise UserError(f"{problem}. Change that setting and run again.")
