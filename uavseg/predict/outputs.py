"""Decoding logits, and writing the files and records of a job through the manifest."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uavseg.errors import UserError
from uavseg.io.class_metadata import METADATA_SUFFIX
from uavseg.io.manifest import OutputManifest
from uavseg.io.video_frame import VideoFrame
from uavseg.predict.encoding import encode_confidence, encode_mask, encode_overlay
from uavseg.predict.jobs import PolygonFormat, PredictionJob
from uavseg.predict.previews import PREVIEW_KEY, PREVIEW_SIZE, MapSampler, encode_preview
from uavseg.predict.reading import SourceImage
from uavseg.predict.records import RecordWriter
from uavseg.predict.tracking import FrameTracker, open_tracker
from uavseg.runtime.detections import Detections
from uavseg.runtime.drawing import draw_prediction
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.sequence import FrameOutput, decode_output, get_logits, select_drone_boxes
from uavseg.runtime.track_drawing import TrackRenderer
from uavseg.runtime.zones import NO_ZONES, IgnoredZones
from uavseg.structures import IGNORE_INDEX, Box, TaskType
from uavseg.utils.arrays import count_labels

if TYPE_CHECKING:
    from uavseg.io.tiff import TiffReader
    from uavseg.io.video_writer import VideoWriter
    from uavseg.predict.polygons.writer import PolygonWriter


class OutputWriter:
    """Writes the outputs of images, maps and sequences (videos and live sources).

    Args:
        segmenter: Decodes the logits of sequences. Only :meth:`write_map` runs a network, so the other
            methods can run on a writer thread.
        manifest: The manifest of the output directory.
        gsd: The ground resolution of sequences in meters per pixel, if it is known.
        zones: The zones in which detections are ignored, if there are any.

    Attributes:
        records: The writer of the record files.
        frame_count: The number of frames whose outputs have been written.
        preview_sources: The sources of the jobs that are to store a preview for the report.
    """

    def __init__(
        self, segmenter: Segmenter, manifest: OutputManifest, gsd: float | None, zones: IgnoredZones | None
    ) -> None:
        self._segmenter = segmenter
        self._manifest = manifest
        self.records = RecordWriter(manifest, segmenter.info)
        self.frame_count = 0
        self.preview_sources: set[str] = set()
        self._sequence_pixel_area = gsd and gsd**2
        self._zones = zones or NO_ZONES
        self._checked_sizes: set[tuple[int, ...]] = set()

    def write_image(
        self,
        job: PredictionJob,
        source: SourceImage,
        segmenter: Segmenter,
        logits: np.ndarray,
        polygon_writer: PolygonWriter | None,
    ) -> None:
        """Write the outputs of an image. The manifest commits them periodically.

        Args:
            job: The image's job.
            source: The decoded image. Pixels without data get the id ``IGNORE``.
            segmenter: The model, at the image's ground resolution.
            logits: Its logits for the image.
            polygon_writer: The writer of ``job.polygon_paths``, if there are any.
        """
        info = segmenter.info
        image, valid_mask = source.raster
        mask, (boxes, _) = self._decode_output(job, segmenter, logits, image.shape[:2])
        if valid_mask is not None:
            mask[~valid_mask] = IGNORE_INDEX
        result = self._manifest.begin_result(job.result, replaces=job.previous_result)
        if job.mask_path:
            self._manifest.write_file(result, job.mask_path, encode_mask(mask, info.classes))
        if job.overlay_path:
            overlay_image = draw_prediction(image, mask, boxes, info, self._zones)
            self._manifest.write_file(result, job.overlay_path, encode_overlay(overlay_image))
        if job.confidence_path or polygon_writer:
            confidence = segmenter.decode_confidence(logits, mask)
            if job.confidence_path:
                self._manifest.write_file(result, job.confidence_path, encode_confidence(confidence))
            if polygon_writer:
                polygon_writer.encoder.add_window(0, 0, mask, confidence)
                with ExitStack() as stack:
                    polygon_writer.write_files(self._stage_polygon_files(job, stack))
        self._store_preview(job, image, mask, boxes)
        self.records.add_frame(
            result, 0, count_labels(mask), boxes, source.pixel_area, position=source.position
        )
        self.frame_count += 1
        self._manifest.commit_if_due()

    def write_map(
        self,
        job: PredictionJob,
        reader: TiffReader,
        segmenter: Segmenter,
        pixel_area: float | None,
        polygon_writer: PolygonWriter | None,
    ) -> None:
        """Predict a map by window, and commit its outputs.

        Args:
            job: The map's job.
            reader: The open source.
            segmenter: The model, at the map's ground resolution.
            pixel_area: The ground area of a pixel in square meters, if it is known.
            polygon_writer: The writer of ``job.polygon_paths``, if there are any.
        """
        from uavseg.predict.geotiff import predict_geotiff

        result = self._manifest.begin_result(job.result, replaces=job.previous_result)
        sampler = MapSampler(reader.size) if job.source in self.preview_sources else None
        with ExitStack() as stack:
            raster_paths = [
                stack.enter_context(self._manifest.stage_file(result, path)) if path else None
                for path in (job.mask_path, job.overlay_path, job.confidence_path)
            ]
            if job.mask_path:
                stack.enter_context(self._manifest.stage_file(result, job.mask_path + METADATA_SUFFIX))
            pixel_counts = predict_geotiff(
                segmenter,
                reader,
                *raster_paths,
                polygon_writer=polygon_writer,
                polygon_paths=self._stage_polygon_files(job, stack),
                sampler=sampler,
            )
        if sampler:
            preview = sampler.encode_preview(segmenter.info.classes)
            self._manifest.attachments.add_value(result.id, PREVIEW_KEY, preview)
        self.records.add_frame(result, 0, pixel_counts, [], pixel_area)
        self._manifest.commit()
        self.frame_count += 1

    @contextmanager
    def open_sequence(
        self, job: PredictionJob, frame_rate: Fraction, aspect_ratio: Fraction
    ) -> Iterator[Callable[[VideoFrame, FrameOutput], None]]:
        """Begin the outputs of a sequence. Call :meth:`finish_sequence` after the block has succeeded.

        A first result is committed as it grows, and remains as an incomplete result if the block is
        interrupted. A result that replaces another is committed only when it is finished.

        Args:
            job: The sequence's job.
            frame_rate: The overlay's frames per second.
            aspect_ratio: The width of a pixel divided by its height.

        Yields:
            A function that writes the outputs of the next frame, given the frame and the network's output.
        """
        initial_frame_count = self.frame_count
        job.result.complete = False
        self._manifest.begin_result(job.result, replaces=job.previous_result, directory=job.mask_path)
        tracking = open_tracker(self._manifest, self.records, job, self._segmenter.info)
        try:
            with (
                self._open_overlay_video(job, frame_rate, aspect_ratio) as video_writer,
                tracking if job.mot_path else nullcontext() as tracker,
            ):
                yield partial(self._write_frame, job, video_writer, tracker, TrackRenderer(self._zones))
        except KeyboardInterrupt, UserError:
            if job.previous_result is None and self.frame_count > initial_frame_count:
                self.finish_sequence(job, is_complete=False)
            else:
                self.frame_count = initial_frame_count
            raise

    def finish_sequence(self, job: PredictionJob, *, is_complete: bool) -> None:
        """Commit the outputs of a sequence.

        Args:
            job: The sequence's job.
            is_complete: Whether a rerun may skip the source.
        """
        from uavseg.io.video_writer import defragment_video

        if job.kind == "video" and job.overlay_path and job.previous_result is None:
            self._manifest.commit()
            with self._manifest.stage_file(job.result, job.overlay_path) as staged_path:
                defragment_video(self._manifest.directory / job.overlay_path, staged_path)
        job.result.complete = is_complete
        self._manifest.update_result(job.result)
        self._manifest.commit()

    def _decode_output(
        self, job: PredictionJob, segmenter: Segmenter, output: FrameOutput, size: tuple[int, ...]
    ) -> tuple[np.ndarray, Detections]:
        """Return the mask and the detections of a frame, without those in the ignored zones."""
        if size not in self._checked_sizes:
            self._checked_sizes.add(size)
            self._zones.warn_if_outside_frame(size, job.result.label)
        mask, detections = decode_output(segmenter, output, size)
        return mask, self._zones.filter_detections(detections, mask)

    def _stage_polygon_files(self, job: PredictionJob, stack: ExitStack) -> dict[PolygonFormat, Path]:
        return {
            file_format: stack.enter_context(self._manifest.stage_file(job.result, path))
            for file_format, path in job.polygon_paths.items()
        }

    def _store_preview(
        self, job: PredictionJob, image: np.ndarray, mask: np.ndarray, boxes: list[Box]
    ) -> None:
        """Store the preview of a selected source, from its first frame."""
        if job.source in self.preview_sources:
            self.preview_sources.remove(job.source)
            if self._segmenter.info.task is TaskType.SEGMENTATION:  # Drawing a whole 4K frame takes 0.1 s.
                step = max(1, max(mask.shape) // (2 * PREVIEW_SIZE))
                image, mask = (np.ascontiguousarray(array[::step, ::step]) for array in (image, mask))
            overlay_image = draw_prediction(image, mask, boxes, self._segmenter.info, self._zones)
            preview = encode_preview(image, overlay_image)
            self._manifest.attachments.add_value(job.result.id, PREVIEW_KEY, preview)

    @contextmanager
    def _open_overlay_video(
        self, job: PredictionJob, frame_rate: Fraction, aspect_ratio: Fraction
    ) -> Iterator[VideoWriter | None]:
        """Stream a first overlay, so that it is playable while it grows. Stage one that replaces another."""
        from uavseg.io.video_writer import stream_video, write_video

        if job.overlay_path is None:
            yield None
        elif job.previous_result is None:
            append_bytes = partial(self._manifest.append_to_file, job.result, job.overlay_path)
            with stream_video(append_bytes, frame_rate, aspect_ratio) as video_writer:
                yield video_writer
        else:
            with (
                self._manifest.stage_file(job.result, job.overlay_path) as staged_path,
                write_video(staged_path, frame_rate, aspect_ratio) as video_writer,
            ):
                yield video_writer

    def _write_frame(
        self,
        job: PredictionJob,
        video_writer: VideoWriter | None,
        track_frame: FrameTracker | None,
        renderer: TrackRenderer,
        frame: VideoFrame,
        output: FrameOutput,
    ) -> None:
        info = self._segmenter.info
        mask, detections = self._decode_output(job, self._segmenter, output, frame.image.shape[:2])
        boxes = select_drone_boxes(detections, info)
        tracks = track_frame(frame, detections) if track_frame else None
        file_name = f"{frame.number:06d}.png"
        if job.mask_path:
            self._manifest.write_file(
                job.result, f"{job.mask_path}/{file_name}", encode_mask(mask, info.classes)
            )
        if job.confidence_path:
            logits = get_logits(self._segmenter, output, mask.shape)
            content = encode_confidence(self._segmenter.decode_confidence(logits, mask))
            self._manifest.write_file(job.result, f"{job.confidence_path}/{file_name}", content)
        if video_writer:
            if tracks is None:
                overlay_image = draw_prediction(frame.image, mask, boxes, info)
            else:
                overlay_image = renderer.draw_frame(frame.image, frame.seconds, boxes, tracks)
            video_writer.write_frame(overlay_image, frame.seconds)
        self._store_preview(job, frame.image, mask, boxes)
        self.records.add_frame(
            job.result,
            frame.number,
            count_labels(mask),
            boxes,
            self._sequence_pixel_area,
            tracks,
            seconds=frame.seconds,
        )
        self.frame_count += 1
        if job.previous_result is None:
            self._manifest.commit_if_due(0 if job.kind == "live" else 1)
