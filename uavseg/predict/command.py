"""The top-level flow of ``uavseg predict``: lock the output directory, plan the jobs, run and report them."""

import logging
import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from uavseg.errors import UserError
from uavseg.io.discovery import InputFile, is_video
from uavseg.io.manifest import OutputManifest, open_manifest
from uavseg.io.raster import is_windowed_tiff
from uavseg.io.resolution import read_gsd
from uavseg.predict.adoption import adopt_directory
from uavseg.predict.jobs import PREDICT_COMMAND, PredictionOptions
from uavseg.predict.pipeline import PredictionPipeline
from uavseg.predict.planning import JobPlan, plan_jobs
from uavseg.predict.records import TRACKS_FILE
from uavseg.predict.summaries import load_summary
from uavseg.predict.totals import format_totals
from uavseg.predict.track_table import summarize_tracks
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import Classes, TaskType

logger = logging.getLogger(__name__)


def predict_sources(
    segmenter: Segmenter,
    inputs: list[InputFile],
    live_url: str | None,
    output_directory: Path,
    options: PredictionOptions,
    *,
    submission: bool = False,
    reconnect_timeout: float = 60,
) -> None:
    """Predict the files whose results are missing or outdated, and then a camera or stream.

    The total area of each class in these sources is printed to stdout.

    Args:
        segmenter: The model.
        inputs: The source files.
        live_url: The camera or stream, if there is one.
        output_directory: Receives the outputs, the record files and the report page.
        options: The settings that the outputs depend on.
        submission: Predict only UAVid's frames, and pack their masks into ``submission.zip``.
        reconnect_timeout: The seconds for which to retry a live source that has disconnected.

    Raises:
        UserError: An option is invalid or has no effect; the output cannot be written; or, after all other
            sources are done, a source could not be read or its results could not be replaced.
    """
    _check_options(options, inputs, live_url)
    if options.zones and segmenter.info.task is not TaskType.DETECTION:
        raise UserError("--ignore removes detections, but this model segments scenes. Remove --ignore.")
    submission_writer = None
    if submission:
        from uavseg.predict.submission import SubmissionWriter

        submission_writer = SubmissionWriter(inputs, segmenter.info.classes)
        inputs = submission_writer.inputs
        live_url = None
        options = replace(options, masks=True)
    try:
        with open_manifest(output_directory) as manifest:
            adopt_directory(manifest)
            if submission_writer:
                submission_writer.check_overwrite_allowed(manifest)
            plan = plan_jobs(manifest, inputs, live_url, segmenter.info, options)
            _log_plan(plan, output_directory)
            summary = PredictionPipeline(segmenter, manifest, options, reconnect_timeout).run_jobs(
                plan.pending
            )
            if summary.frame_count:
                unit = "frame" if summary.frame_count == 1 else "frames"
                logger.info(f"Wrote the results for {summary.frame_count} {unit} to {output_directory}")
            _report_results(manifest, plan, segmenter.info.classes)
            failure_count = summary.failure_count + len(plan.errors)
            if failure_count:
                source_count = len(inputs) if live_url is None else len(inputs) + 1
                raise UserError(
                    f"{failure_count} of {source_count} sources could not be predicted in full. See above."
                )
            if submission_writer:
                submission_writer.write_archive(manifest, plan.pending + plan.complete)
    except OSError as error:
        raise UserError(
            f"The output in {output_directory} cannot be written ({error}). Earlier results are intact. "
            "Check that --out is a writable directory, and that its disk has free space."
        ) from error


def _check_options(options: PredictionOptions, inputs: list[InputFile], live_url: str | None) -> None:
    if options.min_area is not None:
        if not options.polygons:
            raise UserError("--min-area has no effect without --polygons. Add that option, or remove it.")
        if not 0 <= options.min_area < math.inf:
            raise UserError(f"--min-area is {options.min_area:g}. Give square meters, 0 or more.")
    if options.gsd is not None:
        if not 0 < options.gsd < math.inf:
            raise UserError(f"--gsd is {options.gsd:g}. Give the meters per pixel, more than 0.")
        if not live_url and all(is_windowed_tiff(source.path) and read_gsd(source.path) for source in inputs):
            raise UserError(
                f"--gsd {options.gsd:g} has no effect, because the georeference of every source gives its "
                f"resolution: {read_gsd(inputs[0].path):.3g} m for {inputs[0].path}. Remove --gsd."
            )
    if options.polygons:
        video_count = sum(is_video(source.path) for source in inputs)
        if video_count == len(inputs):
            raise UserError("--polygons needs an image or a map, not a video or a stream. Remove it.")
        if video_count or live_url:
            logger.info("Videos and streams get no polygons.")


def _report_results(manifest: OutputManifest, plan: JobPlan, classes: Classes) -> None:
    """Write the page for the whole directory, and print the totals of this command's sources."""
    manifest.roll_back()  # A stream that was stopped before its first output leaves an uncommitted result.
    report_path = None
    if find_spec("jinja2"):  # It is optional on an edge device.
        from uavseg.predict.report import write_report

        report_path = write_report(manifest, classes)
    # A failed job leaves no result, or one with other options.
    job_keys = {(job.result.name, job.result.options) for job in plan.pending + plan.complete}
    results = [
        result
        for result in manifest.find_results(PREDICT_COMMAND)
        if (result.name, result.options) in job_keys
    ]
    if results:
        print(format_totals([load_summary(manifest, result) for result in results], classes))
        if any(job.mot_path for job in plan.pending + plan.complete):
            table = summarize_tracks(manifest, results)
            logger.info(
                f"{table.track_count:,} track(s), {table.drone_track_count:,} of them reported as a drone: "
                f"{manifest.directory / TRACKS_FILE}"
            )
    if report_path:
        logger.info(f"Report: {report_path}")


def _log_plan(plan: JobPlan, output_directory: Path) -> None:
    for notice in plan.notices:
        logger.info(notice)
    for error in plan.errors:
        logger.info(f"Problem: {error}")
    if plan.complete:
        logger.info(f"{output_directory} already has the results of {len(plan.complete):,} source(s).")
