"""Stopping a process that a benchmark has started."""

from contextlib import suppress

import psutil


def kill_process_tree(process: psutil.Process) -> None:
    """Kill a process and its descendants, any of which may have exited already."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
