"""Wall-clock timing of a function."""

import time
from collections.abc import Callable


def measure_durations(
    function: Callable[[], object], *, seconds: float = 1.0, repeats: int = 3
) -> list[float]:
    """Time repeated calls after a warm-up of at least two calls, of which the second captures CUDA graphs.

    Args:
        function: The function to time. It must synchronize with its device.
        seconds: The minimum total duration.
        repeats: The minimum number of calls.

    Returns:
        The duration of each call, in seconds.
    """
    _time_calls(function, seconds / 4, 2)
    return _time_calls(function, seconds, repeats)


def _time_calls(function: Callable[[], object], min_seconds: float, min_calls: int) -> list[float]:
    call_durations: list[float] = []
    deadline = time.perf_counter() + min_seconds
    while len(call_durations) < min_calls or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        call_durations.append(time.perf_counter() - start)
    return call_durations
