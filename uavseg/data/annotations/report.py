"""The messages that are collected while a source is read and split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class AnnotationReport:
    """Messages for the user. ``uavseg label`` stores their text in ``labelling.json``.

    Attributes:
        warnings: Sentences on how the source was read and split.
        skipped: The skipped files or frames, by reason.
        overlaps: Sentences on recordings that remain shared between splits. They are stored with the scores.
    """

    warnings: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    overlaps: list[str] = field(default_factory=list)

    def add_skipped(self, item: object, reason: str) -> None:
        """Record a skipped file or frame.

        Args:
            item: A path, a frame or a description. Its ``str`` is stored.
            reason: A clause that completes "Left out, as ...".
        """
        self.skipped[reason].append(str(item))

    def format_messages(self) -> list[str]:
        """Return the warnings, the overlaps, and one sentence for each reason to skip."""
        skipped = [
            f"Left out, as {reason}: {summarize_items(items)}." for reason, items in self.skipped.items()
        ]
        return self.warnings + self.overlaps + skipped


def summarize_items(items: Sequence[object]) -> str:
    """Format a non-empty sequence as its first item and the count of the others: ``a.jpg and 2 more``."""
    return f"{items[0]} and {len(items) - 1} more" if len(items) > 1 else str(items[0])
