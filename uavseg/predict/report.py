"""The report page of an output directory."""

from pathlib import Path, PurePosixPath
from typing import Any

from uavseg.io.bundles import publish_bundle
from uavseg.io.installer import is_sidecar
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.predict.jobs import PREDICT_COMMAND, REPORT_COMMAND
from uavseg.predict.previews import MAX_PREVIEWS, PREVIEW_KEY
from uavseg.predict.summaries import SourceSummary, compute_totals, format_area, load_summary
from uavseg.predict.track_table import summarize_tracks
from uavseg.structures import Classes
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.files import escape_csv_formula
from uavseg.utils.html import encode_data_uri, render_template

MAX_LISTED_SOURCES = 200


def write_report(manifest: OutputManifest, classes: Classes) -> Path | None:
    """Write the page for all results in a directory that have the given classes.

    Its size is bounded, and no source or output file is read.

    Args:
        manifest: The manifest of the output directory.
        classes: The model's classes.

    Returns:
        The page's path, or None if there are no such results.
    """
    class_names = [escape_csv_formula(name) for name in classes.names]
    entries = [(result, load_summary(manifest, result)) for result in manifest.find_results(PREDICT_COMMAND)]
    sources = [(result, summary) for result, summary in entries if summary.class_names == class_names]
    if not sources:
        return None
    sources.sort(key=lambda source: source[0].label)
    summaries = [summary for _, summary in sources]
    page = render_template(
        "uavseg.predict",
        "prediction",
        title=f"Predictions in {manifest.directory.resolve().name}",
        classes=classes,
        totals=compute_totals(summaries),
        source_count=len(sources),
        frame_count=sum(summary.frame_count for summary in summaries),
        measured_count=sum(summary.pixel_area is not None for summary in summaries),
        excluded_count=sum(summary.frame_count > 0 for _, summary in entries) - len(sources),
        previews=_select_previews(manifest, [result for result, _ in sources]),
        rows=[_describe_source(manifest, *source) for source in sources[:MAX_LISTED_SOURCES]],
        tracks=summarize_tracks(manifest, [result for result, _ in sources]),
        format_area=format_area,
    )
    bundle = {".html": page.encode(errors="replace")}
    name = publish_bundle(manifest, SourceResult(REPORT_COMMAND, "", "report"), bundle)
    return manifest.directory / f"{name}.html"


def _select_previews(manifest: OutputManifest, results: list[SourceResult]) -> list[tuple[str, str]]:
    """Return the label and the data URI of up to ``MAX_PREVIEWS`` results."""
    result_ids = manifest.attachments.find_result_ids(PREVIEW_KEY)
    candidates = [result for result in results if result.id in result_ids]
    selected = [candidates[index] for index in sample_evenly(len(candidates), MAX_PREVIEWS)]
    return [
        (result.label, encode_data_uri(manifest.attachments.get_value(result.id, PREVIEW_KEY) or b"", "jpeg"))
        for result in selected
    ]


def _describe_source(
    manifest: OutputManifest, result: SourceResult, summary: SourceSummary
) -> dict[str, Any]:
    paths = manifest.list_files(result) if summary.frame_count == 1 else []
    return {
        "label": result.label,
        "is_complete": result.complete,
        "frame_count": summary.frame_count,
        "position": summary.position,
        "totals": compute_totals([summary]),
        "links": [(PurePosixPath(path).parts[0], path) for path in paths if not is_sidecar(path)],
    }
