"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, override

import pytorch_lightning as pl

from uavseg.errors import RunInterruptedError

# A validation can take many minutes. One that is still running this long after a request is abandoned.
VALIDATION_ABORT_TIMEOUT = 5


class PreemptionHandler(pl.Callback):
    """Records a stop request, on which ``CheckpointWriter`` acts at the end of the step.

    Args:
        world_size: The number of ranks. They cannot agree to stop between frames, so only a single process
            abandons a validation.
    """

    def __init__(self, world_size: int) -> None:
        self.world_size = world_size
        self.request_time: float | None = None
        self.previous_handlers: dict[int, Any] = {}

    @property
    def is_requested(self) -> bool:
        """Whether this process has received a signal."""
        return self.request_time is not None

    def request_stop(self, *_: Any) -> None:
        """Handle a signal."""
        if self.request_time is None:
            self.request_time = time.monotonic()

    def should_stop(self, trainer: pl.Trainer) -> bool:
        """Return whether any rank has received a signal. All ranks must call this at the same step."""
        return trainer.strategy.reduce_boolean_decision(self.is_requested, all=False)

    def abort_on_timeout[Item](self, frames: Iterable[Item]) -> Iterator[Item]:
        """Yield the frames of a validation, until a stop request is ``VALIDATION_ABORT_TIMEOUT`` old."""
        for frame in frames:
            if (
                self.world_size == 1
                and self.request_time is not None
                and time.monotonic() - self.request_time >= VALIDATION_ABORT_TIMEOUT
            ):
                raise RunInterruptedError("Stopped in a validation. The same command resumes just before it.")
            yield frame

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._install_handlers()

    @override
    def on_test_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._install_handlers()

    @override
    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._restore_handlers()
        if self.should_stop(trainer):
            raise RunInterruptedError("Stopped after the last step. The same command writes the results.")

    @override
    def on_test_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.on_train_end(trainer, pl_module)

    @override
    def on_exception(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException
    ) -> None:
        self._restore_handlers()

    def _install_handlers(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                self.previous_handlers[number] = signal.signal(number, self.request_stop)

    def _restore_handlers(self) -> None:
        while self.previous_handlers:
            signal.signal(*self.previous_handlers.popitem())
