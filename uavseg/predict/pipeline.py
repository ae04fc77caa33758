"""Running prediction jobs. The network runs on the calling thread, while other threads read and write."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from uavseg.errors import UserError
from uavseg.io.manifest import OutputManifest
from uavseg.io.raster import is_tiff
from uavseg.io.video_frame import VideoFrame
from uavseg.predict.fingerprints import DAMAGED_CONTENT, hash_source
from uavseg.predict.jobs import PredictionJob, PredictionOptions
from uavseg.predict.outputs import OutputWriter
from uavseg.predict.previews import MAX_PREVIEWS
from uavseg.predict.reading import (
    SourceImage,
    compute_pixel_area,
    open_tiff,
    read_source_image,
    select_channels,
)
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.sequence import SequencePredictor
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.concurrency import read_ahead, submit_ahead, write_behind
from uavseg.utils.console import show_progress

if TYPE_CHECKING:
    from uavseg.predict.polygons.writer import PolygonWriter

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictionSummary:
    """The number of frames that were written, and the number of sources that failed."""

    frame_count: int = 0
    failure_count: int = 0


class PredictionPipeline:
    """Runs jobs. A source that cannot be read is reported at once, and the other jobs continue.

    Args:
        segmenter: The model.
        manifest: The manifest of the output directory.
        options: Selects the frames and the bands, and gives the ground resolution.
        reconnect_timeout: The seconds for which to retry a live source that has disconnected.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        manifest: OutputManifest,
        options: PredictionOptions,
        reconnect_timeout: float = 60,
    ) -> None:
        self._segmenter = segmenter.match_gsd(options.gsd, "--gsd")
        self._manifest = manifest
        self._options = options
        self._reconnect_timeout = reconnect_timeout
        self._writer = OutputWriter(self._segmenter, manifest, options.gsd, options.zones)
        self._failure_count = 0

    def run_jobs(self, jobs: list[PredictionJob]) -> PredictionSummary:
        """Predict all images, and then the other sources in order."""
        if not jobs:
            with suppress(UserError):  # An edited record file is no error if nothing is appended to it.
                self._writer.records.open_files()
            self._manifest.commit()
            return PredictionSummary()
        self._writer.records.open_files(has_tracks=any(job.mot_path for job in jobs))
        self._writer.preview_sources = _select_preview_sources(jobs)
        self._predict_images([job for job in jobs if job.kind == "image"])
        handlers = {"map": self._predict_geotiff, "video": self._predict_video, "live": self._predict_live}
        for job in jobs:
            if job.kind in handlers:
                with self._report_failure():
                    try:
                        handlers[job.kind](job)
                    except UserError:
                        self._manifest.roll_back()
                        raise
        return PredictionSummary(self._writer.frame_count, self._failure_count)

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            logger.info(f"Problem: {error}")
            self._failure_count += 1

    def _predict_images(self, jobs: list[PredictionJob]) -> None:
        try:
            with write_behind() as submit:
                sources = submit_ahead(self._read_image, jobs)
                for job, future in show_progress(sources, "Images", len(jobs)):
                    with self._report_failure():
                        source = future.result()
                        image, valid_mask = source.raster
                        segmenter = self._match_resolution(job, source.pixel_area)
                        polygon_writer = self._create_polygon_writer(job, image.shape[:2], source.pixel_area)
                        logits = segmenter.compute_logits(image, valid_mask)
                        submit(self._writer.write_image, job, source, segmenter, logits, polygon_writer)
        except KeyboardInterrupt:
            self._manifest.commit()
            raise
        self._manifest.commit()

    def _read_image(self, job: PredictionJob) -> SourceImage:
        _ensure_content_hash(job)
        return read_source_image(Path(job.source), self._options.bands, self._options.gsd)

    def _match_resolution(self, job: PredictionJob, pixel_area: float | None) -> Segmenter:
        return self._segmenter.match_gsd(pixel_area and pixel_area**0.5, job.source)

    def _create_polygon_writer(
        self, job: PredictionJob, size: tuple[int, ...], pixel_area: float | None
    ) -> PolygonWriter | None:
        if not job.polygon_paths:
            return None
        from uavseg.predict.polygons.writer import PolygonWriter

        path = Path(job.source)
        with open_tiff(path, None) if is_tiff(path) else nullcontext() as reader:
            return PolygonWriter(job, self._segmenter.info, size, pixel_area, reader)

    def _predict_geotiff(self, job: PredictionJob) -> None:
        _ensure_content_hash(job)
        with open_tiff(Path(job.source), self._options.bands) as reader:
            pixel_area = compute_pixel_area(reader, self._options.gsd)
            segmenter = self._match_resolution(job, pixel_area)
            if segmenter.scale != 1:
                logger.info(
                    f"{job.source} is resampled by a factor of {segmenter.scale:.3g}, "
                    f"to the model's {segmenter.info.gsd:.3g} m per pixel."
                )
            polygon_writer = self._create_polygon_writer(job, reader.size, pixel_area)
            self._writer.write_map(job, reader, segmenter, pixel_area, polygon_writer)

    def _predict_video(self, job: PredictionJob) -> None:
        from uavseg.io.video import VideoReader

        video = VideoReader(Path(job.source))
        step = self._options.every
        max_frames = self._options.max_frames
        frame_count = video.frame_count and len(range(0, video.frame_count, step)[:max_frames])
        _ensure_content_hash(job)
        selected_frames = islice(video.read_frames(range(0, sys.maxsize, step)), max_frames)
        with closing(read_ahead(selected_frames)) as frames:
            progress = show_progress(frames, video.path.name, frame_count)
            self._predict_sequence(job, progress, video.frame_rate / step, video.sample_aspect_ratio)
        if video.error_message:
            job.result.content = DAMAGED_CONTENT
            self._writer.finish_sequence(job, is_complete=False)
            raise UserError(video.error_message)
        self._writer.finish_sequence(job, is_complete=True)

    def _predict_live(self, job: PredictionJob) -> None:
        from uavseg.io.streams import LiveSource

        source = LiveSource(job.source, self._reconnect_timeout)
        initial_frame_count = self._writer.frame_count
        logger.info(f"Reading {source.name}. Press Ctrl-C to stop.")
        with suppress(KeyboardInterrupt), closing(source.read_frames()) as frames:
            first_frame = next(frames)  # The frame rate is unknown until a frame has been received.
            selected_frames = islice(chain([first_frame], frames), self._options.max_frames)
            progress = show_progress(selected_frames, source.name)
            self._predict_sequence(job, progress, source.frame_rate, source.sample_aspect_ratio)
            self._writer.finish_sequence(job, is_complete=True)
        frame_count = self._writer.frame_count - initial_frame_count
        logger.info(f"Predicted {frame_count} of the {source.received_count} frame(s) received.")

    def _predict_sequence(
        self, job: PredictionJob, frames: Iterable[VideoFrame], frame_rate: Fraction, aspect_ratio: Fraction
    ) -> None:
        predictor = SequencePredictor(self._segmenter)
        with (
            self._writer.open_sequence(job, frame_rate, aspect_ratio) as write_frame,
            write_behind() as submit,
        ):
            for frame in frames:
                image = select_channels(frame.image, self._options.bands, job.result.label)
                submit(write_frame, frame._replace(image=image), predictor.run_network(image, frame.seconds))


def _ensure_content_hash(job: PredictionJob) -> None:
    if job.result.content in ("", DAMAGED_CONTENT):
        job.result.content = hash_source(Path(job.source))


def _select_preview_sources(jobs: list[PredictionJob]) -> set[str]:
    """Select the sources that get a preview. Maps and sequences have priority over images."""
    selected: list[str] = []
    for is_image in (False, True):
        sources = [job.source for job in jobs if (job.kind == "image") == is_image]
        selected += [sources[index] for index in sample_evenly(len(sources), MAX_PREVIEWS - len(selected))]
    return set(selected)
