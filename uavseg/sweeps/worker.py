"""The entry point of a job process: ``python -m uavseg.sweeps.worker JOB.json``."""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

from uavseg.errors import handle_cli_errors
from uavseg.utils.console import configure_logging
from uavseg.utils.local_code import inherit_import_directories


def _terminate_on_stdin_close() -> None:
    """Raise SIGTERM in this process when the parent closes its stdin.

    The pipe is moved to a private descriptor: on Windows, a pending read blocks any library that inspects it.
    """
    pipe = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())

    def wait_for_close() -> None:
        os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_for_close, daemon=True).start()


def run_job(settings_file: Path) -> None:
    """Train the stage that ``TrainingJob.from_stage`` wrote to ``settings_file``."""
    # The parent also receives Ctrl-C and Slurm's preemption signal, and stops this process exactly once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGUSR2"):
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    if os.environ.get("LOCAL_RANK", "0") == "0":  # the other ranks stop when rank 0 does
        _terminate_on_stdin_close()

    # These take long to import, so the signal handlers come first.
    from uavseg.sweeps.processes import read_stage
    from uavseg.training.job import train_stage

    inherit_import_directories()
    train_stage(read_stage(settings_file))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=run_job.__doc__)
    parser.add_argument("settings_file", type=Path)
    configure_logging()
    with handle_cli_errors():
        run_job(parser.parse_args().settings_file)
