"""What a run is: its settings, and the code that produced its result."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.runs.composition import compose_run
    from uavseg.runs.run import Run

__all__ = ["Run", "compose_run"]
__getattr__ = create_lazy_getter(__file__)
