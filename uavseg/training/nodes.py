"""Coordinating the nodes of a run with ``trainer.num_nodes`` above 1, through their shared ``runs_dir``."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from uavseg.config import Config
from uavseg.errors import UserError
from uavseg.runs.run import Run

logger = logging.getLogger(__name__)

NODE_VARIABLES = ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
NODE_TIMEOUT_SECONDS = 30 * 60  # PyTorch's default for a process group.
POLL_INTERVAL_SECONDS = 0.2


def check_node_environment(config: Config) -> None:
    """Refuse the variables with which Lightning would wait for nodes that never connect."""
    node_count = config.trainer.num_nodes
    if node_count == 1:
        return
    if missing := [name for name in NODE_VARIABLES if not os.environ.get(name)]:
        raise UserError(
            f"trainer.num_nodes={node_count} requires the environment variables {', '.join(missing)}. Run "
            f"the same command on each node, with NODE_RANK from 0 to {node_count - 1}, and MASTER_ADDR and "
            "MASTER_PORT naming a free port of node 0. On Slurm, add -m hydra/launcher=slurm instead."
        )
    for name, valid_values in (("NODE_RANK", range(node_count)), ("MASTER_PORT", range(1, 2**16))):
        value = os.environ[name]
        if not value.isdecimal() or int(value) not in valid_values:
            raise UserError(
                f"{name}={value} is invalid with trainer.num_nodes={node_count}. "
                f"Set it to an integer from {valid_values[0]} to {valid_values[-1]}."
            )


def is_primary_node(config: Config) -> bool:
    """Return whether this process is on node 0, whose first rank locks the run and writes its files."""
    return config.trainer.num_nodes == 1 or not os.environ.get("NODE_RANK", "").strip("0")


@contextmanager
def admit_other_nodes(stage: Run) -> Iterator[None]:
    """Signal, for the duration of the block, that node 0 holds the stage's lock and trains it."""
    if stage.config.trainer.num_nodes == 1:
        yield
        return
    marker_file = _get_marker_file(stage)
    marker_file.touch()
    try:
        yield
    finally:
        marker_file.unlink(missing_ok=True)


def is_primary_training(stage: Run) -> bool:
    """Return whether node 0 is inside :func:`admit_other_nodes`."""
    return _get_marker_file(stage).exists()


def wait_for_primary(condition: Callable[[], bool], action: str) -> None:
    """Block until node 0 has acted.

    Args:
        condition: Returns whether it has.
        action: What it is expected to do, as an infinitive.

    Raises:
        UserError: After ``NODE_TIMEOUT_SECONDS``.
    """
    deadline = time.monotonic() + NODE_TIMEOUT_SECONDS
    if not condition():
        logger.info(f"Waiting for node 0 to {action}.")
    while not condition():
        if time.monotonic() > deadline:
            raise UserError(
                f"Node 0 did not {action} within {NODE_TIMEOUT_SECONDS} seconds. Check its log, and that all "
                "nodes run the same command with runs_dir on a shared file system."
            )
        time.sleep(POLL_INTERVAL_SECONDS)


def _get_marker_file(stage: Run) -> Path:
    return stage.config.runs_dir / ".locks" / f"{stage.key}.training"
