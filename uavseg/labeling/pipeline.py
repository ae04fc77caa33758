"""Labels a whole source: decodes each frame, batches its views, and writes the masks that SAM2 predicts."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from uavseg.data.annotations.path_names import SPLITS
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.errors import RunInterruptedError, UserError
from uavseg.labeling.dataset_writer import REVIEW_FILE, DatasetWriter
from uavseg.labeling.frame_io import UNREADABLE_REASON, decode_frames, encode_image, encode_mask
from uavseg.labeling.frame_selection import select_frames
from uavseg.labeling.geometry import round_boxes_outward
from uavseg.labeling.masks import MaskPredictor, merge_masks, segment_views
from uavseg.labeling.prompts import VIEW_BUILDERS, PromptView
from uavseg.labeling.records import FrameRecord, LabelSettings, SplitCounts, compute_cache_key
from uavseg.labeling.review import render_review_page
from uavseg.labeling.sam import SamPredictor, resolve_model_name
from uavseg.utils.console import show_progress

logger = logging.getLogger(__name__)

_MAX_INFRARED_CHANNEL_RANGE = 3.0
"""An image is infrared if the mean range of its channel values, in levels, is below this."""


@dataclass(frozen=True)
class _PreparedFrame:
    """A frame whose image is encoded and whose views await segmentation."""

    name: str
    cache_key: str
    source: Path
    image_path: str
    image_content: bytes
    shape: tuple[int, ...]
    corners: np.ndarray
    views: list[PromptView]

    @property
    def cell_area(self) -> int:
        return sum(len(view.cell) ** 2 for view in self.views)


def label_directory(
    root: Path,
    box_format: str,
    output_directory: Path,
    *,
    frame_stride: int = 1,
    classes: Sequence[str] = (),
    resplit: bool = False,
    keep_splits: bool = False,
    modality: str = "auto",
    model: str = "tiny",
    prompt: str = "crops",
    device: str = "auto",
) -> None:
    """Convert box annotations to a data set of masks in the ThinDyUNet layout, or resume the conversion.

    Args:
        root: The directory with the images or videos and their annotation files.
        box_format: A value of ``--format``, such as ``coco``.
        output_directory: A new directory, or one that an earlier run with the same settings wrote.
        frame_stride: Label every Nth frame of each sequence.
        classes: The classes that are drones. Required if the boxes have several.
        resplit: Discard the source's splits, and split by recording.
        keep_splits: Keep the source's splits even where they share a recording.
        modality: ``infrared`` or ``visible`` for frames whose path declares none. With ``auto``, grayscale
            frames are infrared.
        model: ``tiny``, ``small``, ``base-plus``, ``large``, a Hugging Face name, or a directory.
        prompt: ``crops`` for upsampled crops, or ``frame`` for the whole frame as in the paper.
        device: A torch device name, or ``auto``.

    Raises:
        UserError: The source or the output directory is invalid. If frames cannot be decoded, this is
            raised after all others are written.
        InterruptedRun: The user pressed Ctrl+C. The frames labeled so far are stored.
    """
    settings = LabelSettings(resolve_model_name(model), prompt, modality)
    if root.resolve().is_relative_to(output_directory.resolve()):
        raise UserError(f"--out {output_directory} contains the source {root}. Set --out to a new directory.")
    report = AnnotationReport()
    frames = select_frames(
        root,
        box_format,
        report,
        output_directory=output_directory,
        frame_stride=frame_stride,
        classes=classes,
        resplit=resplit,
        keep_splits=keep_splits,
    )
    writer = DatasetWriter(output_directory)
    with writer.open(settings):
        pending_frames = writer.find_pending_frames(frames, report)
        initial_messages = report.format_messages()
        for message in initial_messages:
            logger.info(message)
        if len(pending_frames) < len(frames):
            logger.info(f"{len(frames) - len(pending_frames)} of {len(frames)} frames are already labeled.")
        if pending_frames:
            logger.info(f"Labeling {len(pending_frames)} frames with {settings.model}.")
            predictor = SamPredictor(model, device)
            writer.write_summary(settings, complete=False, overlaps=report.overlaps)
            writer.manifest.commit()
            try:
                _label_frames(pending_frames, predictor, settings, writer, report)
            except KeyboardInterrupt:
                if not writer.has_partial_frame:
                    writer.manifest.commit()
                raise RunInterruptedError(
                    f"Stopped after {len(writer.records)} of {len(frames)} frames. "
                    "Run the same command to resume."
                ) from None
        for message in report.format_messages():
            if message not in initial_messages:
                logger.info(message)
        _write_summary_files(settings, writer, report)
    if unreadable_frames := report.skipped.get(UNREADABLE_REASON):
        raise UserError(
            f"{len(unreadable_frames)} of {len(frames)} frames could not be read. "
            "Repair or replace their files, and run the command again."
        )


def _label_frames(
    frames: dict[str, FrameAnnotation],
    predictor: MaskPredictor,
    settings: LabelSettings,
    writer: DatasetWriter,
    report: AnnotationReport,
) -> None:
    """Label frames in batches whose cells fill one input of the predictor."""
    batch: list[_PreparedFrame] = []
    for name, image in show_progress(decode_frames(frames, report), "Labeling", len(frames)):
        if image is None:
            continue
        if reason := _find_box_mismatch(frames[name], image):
            report.add_skipped(frames[name], reason)
            writer.remove_frame(name)
            continue
        frame = _prepare_frame(name, frames[name], image, settings, predictor.input_size)
        # A negative needs no encoder pass, and would otherwise let the batch grow without bound.
        if not frame.views:
            _label_batch([frame], predictor, writer, report)
            continue
        batch_area = sum(batched_frame.cell_area for batched_frame in batch)
        if batch_area + frame.cell_area > predictor.input_size**2:
            _label_batch(batch, predictor, writer, report)
            batch.clear()
        batch.append(frame)
    _label_batch(batch, predictor, writer, report)
    writer.manifest.commit()


def _find_box_mismatch(frame: FrameAnnotation, image: np.ndarray) -> str | None:
    """Return the reason why the boxes cannot belong to this image, or None if they can."""
    height, width = image.shape[:2]
    if frame.boxes and frame.declared_size not in (None, (width, height)):
        return "its box file states another image size (was it resized, or turned by EXIF data?)"
    corners = frame.compute_corners(width, height)
    if (corners[:, 2:] <= corners[:, :2]).any():
        return "a box lies outside the image"
    return None


def _prepare_frame(
    name: str, frame: FrameAnnotation, image: np.ndarray, settings: LabelSettings, input_size: int
) -> _PreparedFrame:
    height, width = image.shape[:2]
    corners = frame.compute_corners(width, height)
    split, sequence, modality, stem = name.split("/")
    if frame.modality is None:
        modality = _infer_modality(image) if settings.modality == "auto" else settings.modality
    suffix, content = encode_image(frame, image)
    return _PreparedFrame(
        name=name,
        cache_key=compute_cache_key(frame),
        source=frame.source,
        image_path=f"input/{split}/{sequence}/{modality}/{stem}{suffix}",
        image_content=content,
        shape=image.shape,
        corners=corners,
        views=VIEW_BUILDERS[settings.prompt](image, round_boxes_outward(corners), input_size),
    )


def _infer_modality(image: np.ndarray) -> str:
    channel_range = np.ptp(image[::8, ::8], axis=2).mean()
    return "infrared" if channel_range < _MAX_INFRARED_CHANNEL_RANGE else "visible"


def _label_batch(
    batch: list[_PreparedFrame], predictor: MaskPredictor, writer: DatasetWriter, report: AnnotationReport
) -> None:
    masks_by_view = iter(segment_views(predictor, [view for frame in batch for view in frame.views]))
    for frame in batch:
        box_masks = [box_mask for _ in frame.views for box_mask in next(masks_by_view)]
        mask_content = encode_mask(merge_masks(box_masks, frame.shape))
        origins = frame.corners[:, :2]
        sizes = frame.corners[:, 2:] - origins
        record = FrameRecord(
            name=frame.name,
            cache_key=frame.cache_key,
            image_path=frame.image_path,
            mask_checksum=zlib.crc32(mask_content),
            boxes=np.hstack([origins, sizes]).round(2).tolist(),
            uncertainties=[round(box_mask.uncertainty, 3) for box_mask in box_masks],
            warnings=[box_mask.warning for box_mask in box_masks],
        )
        if not writer.write_frame(record, frame.source, frame.image_content, mask_content):
            report.add_skipped(writer.directory / record.mask_path, "a mask of your own is already there")


def _count_frames(records: Iterable[FrameRecord]) -> dict[str, SplitCounts]:
    frame_counts: Counter[str] = Counter()
    negative_counts: Counter[str] = Counter()
    for record in records:
        split = record.name.partition("/")[0]
        frame_counts[split] += 1
        if not record.boxes:
            negative_counts[split] += 1
    return {split: SplitCounts(frame_counts[split], negative_counts[split]) for split in SPLITS}


def _write_summary_files(settings: LabelSettings, writer: DatasetWriter, report: AnnotationReport) -> None:
    """Write ``boxes.json``, ``review.html`` and ``labelling.json``, and log the size of each split."""
    records = list(writer.records.values())
    if not records:
        raise UserError("No frame could be labeled. The messages above give the reasons.")
    split_counts = _count_frames(records)
    writer.write_boxes()
    page = render_review_page(writer.directory, records, settings, split_counts, report.format_messages())
    writer.write_file(REVIEW_FILE, page.encode(errors="backslashreplace"))
    writer.write_summary(
        settings,
        complete=UNREADABLE_REASON not in report.skipped,
        splits={split: asdict(counts) for split, counts in split_counts.items()},
        notes=report.warnings,
        overlaps=report.overlaps,
        left_out=report.skipped,
    )
    writer.manifest.commit()

    split_sizes = ", ".join(f"{split} {counts.frames}" for split, counts in split_counts.items())
    negative_count = sum(counts.negatives for counts in split_counts.values())
    logger.info(
        f"{writer.directory} has {len(records)} frames ({split_sizes}), {negative_count} without a drone."
    )
    logger.info(f"A model generated the masks. Review the most uncertain in {writer.directory / REVIEW_FILE}")
    if not (split_counts["train"].frames and split_counts["val"].frames):
        logger.info("Training needs frames in both train and val.")
