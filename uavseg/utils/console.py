"""Messages and progress bars. They are written to stderr, so that stdout contains only results."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from uavseg.errors import sanitize_message

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    """Print log records as plain text above any progress bar. ``RichHandler`` would wrap long paths."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print a sanitized record, with a prefix if it is a warning."""
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        console.print(sanitize_message(prefix + self.format(record)))


@cache
def configure_logging() -> None:
    """Print the messages of the ``uavseg`` logger on stderr, from level INFO. Entry points call this."""
    logger = logging.getLogger("uavseg")
    logger.setLevel(logging.INFO)
    logger.addHandler(ConsoleHandler())
    logger.propagate = False


def create_progress_bar() -> Progress:
    """Create a transient progress bar with the remaining time. It is disabled unless stderr is a TTY."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=120,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


def show_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield ``items`` while displaying a progress bar.

    Args:
        items: The items to count.
        description: The label of the bar.
        total: The number of items, if ``items`` has no length.
    """
    with create_progress_bar() as progress_bar:
        yield from progress_bar.track(items, total=total, description=sanitize_message(description))


def format_percent(score: float | None) -> str:
    """Format a fraction as a percentage with two decimals and no percent sign, or None as a dash."""
    return "–" if score is None else f"{100 * score:.2f}"


def align_rows(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a plain text table, with its first column aligned left and the others right."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([label.ljust(label_width), *map(str.rjust, cells, widths, strict=True)])
        for label, *cells in rows
    ]
