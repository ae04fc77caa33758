"""Thread helpers that overlap file I/O with computation in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

_MAX_THREAD_COUNT = 8


def map_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply ``function`` to ``items`` in a thread pool, and yield the results in order.

    About one call per thread is pending, so memory use is constant and an exception or Ctrl-C takes
    effect immediately.

    Args:
        function: A thread-safe function of one item.
        items: The inputs, consumed lazily.
    """
    thread_count = min(_MAX_THREAD_COUNT, os.cpu_count() or 1)
    with ThreadPoolExecutor(max_workers=thread_count) as executor:
        yield from executor.map(function, items, buffersize=thread_count)


def submit_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, ahead: int = 2
) -> Generator[tuple[Item, Future[Result]]]:
    """Yield each item in order with the future of ``function(item)``.

    Unlike ``map_threads``, this lets the caller handle one item's exception and continue with the next.

    Args:
        function: A thread-safe function of one item.
        items: The inputs, consumed lazily.
        ahead: The number of threads, and of items submitted beyond the one being yielded.
    """
    pending: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(max_workers=ahead) as executor:
        for item in items:
            pending.append((item, executor.submit(function, item)))
            if len(pending) > ahead:
                yield pending.popleft()
        while pending:
            yield pending.popleft()


def read_ahead[Item](items: Iterator[Item]) -> Generator[Item]:
    """Yield ``items``, none of which may be None, while a thread fetches the next one."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        next_item = executor.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = executor.submit(next, items, None)
            yield item


@contextmanager
def write_behind() -> Iterator[Callable[..., None]]:
    """Run calls one at a time in a background thread.

    Yields:
        ``submit(function, *arguments)``, which waits for the previous call and then starts this one.
        A call's exception is raised by the next ``submit``, or when the block ends.
    """
    pending: list[Future[object]] = []

    def wait_for_pending() -> None:
        if pending:
            pending.pop().result()

    def submit(function: Callable[..., object], *arguments: object) -> None:
        wait_for_pending()
        pending.append(executor.submit(function, *arguments))

    with ThreadPoolExecutor(max_workers=1) as executor:
        try:
            yield submit
        finally:
            wait_for_pending()
