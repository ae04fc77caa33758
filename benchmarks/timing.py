"""Wall-clock timing of a function call, and of a ``uavseg`` command in a new process."""

import subprocess
import sys
import time
from collections.abc import Callable

UAVSEG_COMMAND = (sys.executable, "-m", "uavseg")


def time_call(function: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_command(*arguments: object) -> float:
    """Return the seconds that ``uavseg ARGUMENTS`` takes, including the start of Python."""
    command = [*UAVSEG_COMMAND, *map(str, arguments)]
    return time_call(lambda: subprocess.run(command, check=True, capture_output=True))
