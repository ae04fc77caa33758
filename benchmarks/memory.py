"""The peak memory of a ``uavseg`` command in a new process."""

import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks.timing import UAVSEG_COMMAND

POLL_SECONDS = 0.02


def measure_command(*arguments: object) -> tuple[float, int]:
    """Return the seconds and the peak resident bytes of ``uavseg ARGUMENTS``.

    Memory is polled, because the peak that the system reports for a child starts at its parent's size.
    """
    command = [*UAVSEG_COMMAND, *map(str, arguments)]
    peak_bytes = 0
    start_time = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(POLL_SECONDS)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_time, peak_bytes
