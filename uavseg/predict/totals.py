"""The totals that the command prints."""

from collections.abc import Sequence

from uavseg.errors import sanitize_message
from uavseg.predict.summaries import SourceSummary, compute_totals, format_area
from uavseg.structures import Classes
from uavseg.utils.console import align_rows, format_percent


def format_totals(summaries: Sequence[SourceSummary], classes: Classes) -> str:
    """Return a plain text table of the total of each class.

    Args:
        summaries: At least one source.
        classes: The model's classes.
    """
    measured_count = sum(summary.pixel_area is not None for summary in summaries)
    is_complete = measured_count == len(summaries)
    area_header = (
        "Area (m2)" if is_complete else f"Area (m2, {measured_count:,} of {len(summaries):,} sources)"
    )
    rows: list[tuple[str, ...]] = [("Class", "Pixels", "Share (%)", area_header)]
    rows += [
        (sanitize_message(name), f"{count:,}", format_percent(fraction), format_area(area))
        for name, (count, area, fraction) in zip(classes.names, compute_totals(summaries), strict=True)
    ]
    if not measured_count:
        rows = [row[:-1] for row in rows]
    return "\n".join(align_rows(rows))
