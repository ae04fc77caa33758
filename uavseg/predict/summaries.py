"""The class areas of each source, summed over its frames, and their totals over several sources."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.predict.records import AREAS_FILE, parse_rows

_SUMMARY_KEY = "summary"


class SourceSummary(NamedTuple):
    """The rows of one source in ``areas.csv``.

    Attributes:
        frame_count: The number of frames; 1 for an image or a map.
        class_names: The names, as that file has them.
        pixel_counts: The number of pixels of each class.
        pixel_area: The ground area of a pixel in square meters, if it is known.
        position: The latitude and longitude as text, or an empty string.
    """

    frame_count: int
    class_names: list[str]
    pixel_counts: list[int]
    pixel_area: float | None
    position: str


class ClassTotal(NamedTuple):
    """The size of one class.

    Attributes:
        pixel_count: The number of pixels.
        area: The square meters in the sources with a known resolution, or None if there are none.
        fraction: Of the area of all classes if every source has a known resolution, else of their pixels.
    """

    pixel_count: int
    area: float | None
    fraction: float


def load_summary(manifest: OutputManifest, result: SourceResult) -> SourceSummary:
    """Return a result's summary. The manifest stores it, so the rows of a long video are parsed only once.

    Args:
        manifest: The manifest of the output directory. The caller commits it.
        result: A committed result.
    """
    stored_summary = manifest.attachments.get_value(result.id, _SUMMARY_KEY)
    if stored_summary is not None:
        return SourceSummary(*json.loads(stored_summary))
    summary = _summarize_rows(manifest.read_records(AREAS_FILE, result))
    manifest.attachments.add_value(result.id, _SUMMARY_KEY, json.dumps(summary).encode())
    return summary


def compute_totals(summaries: Sequence[SourceSummary]) -> list[ClassTotal]:
    """Return the total of each class, for at least one summary. All must have the same classes."""
    pixel_counts = [sum(counts) for counts in zip(*(item.pixel_counts for item in summaries), strict=True)]
    source_areas = [
        [count * item.pixel_area for count in item.pixel_counts] for item in summaries if item.pixel_area
    ]
    areas = [sum(class_areas) for class_areas in zip(*source_areas, strict=True)]
    sizes = areas if len(source_areas) == len(summaries) else pixel_counts
    total_size = sum(sizes) or 1
    return [
        ClassTotal(count, areas[class_id] if areas else None, sizes[class_id] / total_size)
        for class_id, count in enumerate(pixel_counts)
    ]


def format_area(area: float | None) -> str:
    """Format square meters with two decimals, or None as a dash."""
    return "–" if area is None else f"{area:,.2f}"


def _summarize_rows(chunks: Iterable[bytes]) -> SourceSummary:
    class_names: list[str] = []
    pixel_counts: list[int] = []
    total_area = 0.0
    frame_count = 0
    position = ""
    for _, rows in groupby(chain.from_iterable(map(parse_rows, chunks)), key=itemgetter(1)):
        frame_count += 1
        for class_id, (_, _, class_name, pixel_count, _, area, *coordinates) in enumerate(rows):
            if class_id == len(class_names):
                class_names.append(class_name)
                pixel_counts.append(0)
            pixel_counts[class_id] += int(pixel_count)
            total_area += float(area or 0)
            if any(coordinates):
                position = ", ".join(coordinates)
    pixel_area = total_area / sum(pixel_counts) if total_area else None
    return SourceSummary(frame_count, class_names, pixel_counts, pixel_area, position)
