"""Parsing plain values into settings dataclasses."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from uavseg.errors import UserError

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails


def parse_settings[Settings](schema: type[Settings], values: Mapping[str, Any], key: str = "") -> Settings:
    """Return ``values`` as an instance of the dataclass ``schema``.

    Args:
        schema: A dataclass whose annotations may carry the constraints of ``annotated_types``.
        values: Plain values, or dataclass instances for nested schemas.
        key: The dotted key of ``values``, for error messages.

    Raises:
        UserError: A key is unknown or missing, or a value has the wrong type or is out of range.
    """
    from pydantic import ValidationError

    try:
        (settings,) = _get_adapter(cast(Any, schema)).validate_python([values])
    except ValidationError as error:
        raise UserError(_format_validation_error(error.errors()[0], key)) from error
    return settings


@cache
def _get_adapter(schema: Any) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter

    # pydantic applies a config to standard dataclasses only if they are nested in another type.
    return TypeAdapter(tuple[schema], config={"extra": "forbid", "coerce_numbers_to_str": True})


def _format_validation_error(details: ErrorDetails, parent_key: str) -> str:
    key = ".".join(str(part) for part in (parent_key, *details["loc"][1:]) if part != "")
    if details["type"] == "missing":
        return f"{key} has no value. Add it."
    if details["type"] == "unexpected_keyword_argument":
        return f"There is no setting '{key}'. Check its spelling, or remove it."
    requirement = details["msg"].removeprefix("Input ").removeprefix("List ")
    if details["type"] == "multiple_of":
        multiple = details["ctx"]["multiple_of"]
        requirement += f", such as {max(1, int(details['input']) // multiple) * multiple}"
    return (
        f"{key or 'The content'}={details['input']!r} is invalid: it {requirement}. Correct it and run again."
    )
