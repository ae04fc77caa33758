"""``uavseg.train``: training inside a caller's long-lived process, such as a notebook's kernel."""

import gc
import logging
import multiprocessing
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning  # noqa: F401, as it sets its loggers' levels on import
import torch
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase

from uavseg.errors import RunInterruptedError, UserError, format_user_error
from uavseg.runs.composition import compose_run
from uavseg.sweeps.live_code import clear_source_caches, reload_edited_modules
from uavseg.sweeps.main_module import export_main_definitions
from uavseg.sweeps.result import TrainingResult, collect_result
from uavseg.sweeps.single_run import train_run
from uavseg.utils.console import ConsoleHandler

HYDRA_SINGLETONS = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
CONFIGURED_LOGGERS = ("uavseg", "pytorch_lightning", "lightning_fabric")

# Hydra's state and PyTorch's random number generator are global, so concurrent calls run one at a time.
_training_lock = threading.Lock()


def train_from_overrides(
    overrides: Iterable[str], config_dir: str | os.PathLike[str] | None
) -> TrainingResult:
    """Implement :func:`uavseg.train`, which documents the arguments."""
    overrides = _check_overrides(overrides)
    with (
        _training_lock,
        _translate_errors(),
        _isolate_hydra(),
        _show_progress_messages(),
        _restore_process_state(),
    ):
        clear_source_caches()
        overrides = export_main_definitions(overrides)
        run = compose_run(overrides, None if config_dir is None else Path(config_dir))
        reload_edited_modules(run)
        train_run(run)
        return collect_result(run)


def _check_overrides(overrides: Iterable[str]) -> list[str]:
    is_sequence = isinstance(overrides, Iterable) and not isinstance(overrides, str | dict)
    items = list(overrides) if is_sequence else []
    if not is_sequence or not all(isinstance(item, str) for item in items):
        raise UserError(
            f"overrides={overrides!r} is not a list of strings. Pass e.g. ['dataset=synthetic', 'seed=1']."
        )
    for item in items:
        if item.lstrip("+~").startswith(("-", "hydra.", "hydra/")):
            raise UserError(
                f"{item} applies only to the command uavseg train. uavseg.train() trains one run: "
                "remove it, and call the function in a loop for several."
            )
    return items


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise as ``UserError`` whatever the command line reports without a traceback."""
    try:
        yield
    except UserError:
        raise
    except RunInterruptedError as error:
        raise KeyboardInterrupt(str(error)) from None  # A loop with `except Exception` must stop too.
    except Exception as error:
        message = format_user_error(error)
        if message is None:
            raise
        raise UserError(message) from error


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Hide the state of the caller's own Hydra application during the block."""
    instances = Singleton._instances
    previous: dict[type, Any] = {cls: instances.pop(cls) for cls in HYDRA_SINGLETONS if cls in instances}
    try:
        yield
    finally:
        for cls in HYDRA_SINGLETONS:
            instances.pop(cls, None)
        instances.update(previous)


@contextmanager
def _show_progress_messages() -> Iterator[None]:
    """Log to stderr during the block, unless the caller has configured logging."""
    logger = logging.getLogger("uavseg")
    with ExitStack() as stack:
        for name in CONFIGURED_LOGGERS:
            stack.callback(logging.getLogger(name).setLevel, logging.getLogger(name).level)
        if not logger.hasHandlers():
            handler = ConsoleHandler()
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logger.level or logging.INFO)
        yield


@contextmanager
def _restore_process_state() -> Iterator[None]:
    """Undo the changes of training to the garbage collector, the start method and PyTorch's generators."""
    with ExitStack() as stack:
        if not gc.isenabled():
            stack.callback(gc.disable)
        if not gc.get_freeze_count():
            stack.callback(gc.unfreeze)
        start_method = multiprocessing.get_start_method(allow_none=True)
        stack.callback(multiprocessing.set_start_method, start_method, force=True)
        gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        stack.enter_context(torch.random.fork_rng(devices=range(gpu_count)))
        yield
