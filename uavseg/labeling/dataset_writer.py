"""Writes a labeled data set in the ThinDyUNet layout, with a manifest from which a run can resume."""

import json
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.errors import UserError
from uavseg.io.discovery import is_hidden
from uavseg.io.manifest import OutputManifest, SourceResult, open_manifest
from uavseg.labeling.records import FrameRecord, LabelSettings, compute_cache_key
from uavseg.utils.files import read_json
from uavseg.utils.hashing import compute_checksum

logger = logging.getLogger(__name__)

REVIEW_FILE = "review.html"
_SUMMARY_FILE = "labelling.json"
_BOXES_FILE = "boxes.json"
_JOURNAL_FILE = "journal.jsonl"
_FORMAT_VERSION = 1
# The manifest's command names, for the files of one frame and for the files about all frames.
_FRAME_COMMAND = "label"
_SUMMARY_COMMAND = "label summary"
_VALID_IMAGE_PATH = re.compile(r"(?!.*[/\\]\.\.[/\\])input(/[^/]+){4}")


class DatasetWriter:
    """The output directory of ``uavseg label``. Files that the user has edited are never overwritten.

    Args:
        directory: A new directory, or one that an earlier run wrote.

    Attributes:
        manifest: The directory's manifest, available inside :meth:`open`.
        records: The labeled frames whose masks exist, by name.
        has_partial_frame: Whether a frame is partly stored, so that an interruption must not commit.
    """

    manifest: OutputManifest

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.records: dict[str, FrameRecord] = {}
        self.has_partial_frame = False
        self._results: dict[str, SourceResult] = {}

    @contextmanager
    def open(self, expected_settings: LabelSettings | None = None) -> Iterator[None]:
        """Lock the directory, and load the records of earlier runs.

        Args:
            expected_settings: The settings that existing frames must have. None skips the check.

        Raises:
            UserError: The directory has unrelated files, a newer format, or frames with other settings.
        """
        with open_manifest(self.directory) as self.manifest:
            has_summary = self._exists(_SUMMARY_FILE)
            has_manifest = self.manifest.has_results(_SUMMARY_COMMAND)
            is_new = not has_summary and not has_manifest
            if is_new and any(not is_hidden(path.name) for path in self.directory.iterdir()):
                raise UserError(
                    f"{self.directory} contains files that uavseg label did not write. "
                    "Set --out to a new directory."
                )
            summary = read_json(self.directory / _SUMMARY_FILE, _FORMAT_VERSION) if has_summary else None
            if summary is not None and not has_manifest:
                self._adopt_legacy_files(is_complete=bool(summary.get("complete")))
            self._load_records()
            if self.records and summary is not None and expected_settings is not None:
                self._check_settings(summary, expected_settings)
            self.manifest.open_records(_JOURNAL_FILE, back_up_edits=True)
            yield

    def find_pending_frames(
        self, frames: dict[str, FrameAnnotation], report: AnnotationReport
    ) -> dict[str, FrameAnnotation]:
        """Return the frames that are new or whose source has changed, except those with edited files.

        Args:
            frames: All selected frames, by name.
            report: Receives a warning about edited frames whose source has changed.

        Raises:
            UserError: The directory has a frame that is not in ``frames``.
        """
        unselected_masks = [
            self.directory / record.mask_path for name, record in self.records.items() if name not in frames
        ]
        if unselected_masks:
            raise UserError(
                f"{self.directory} has frames that this command would omit or assign to another split: "
                f"{summarize_items(unselected_masks)}. The source or the options have changed. "
                "Set --out to a new directory, or delete those masks. "
                "If it was created with the source's splits, add --keep-splits."
            )
        pending_frames = {}
        edited_masks = []
        for name, frame in frames.items():
            record = self.records.get(name)
            if record is None:
                pending_frames[name] = frame
            elif record.cache_key == compute_cache_key(frame):
                if not self._exists(record.image_path):
                    pending_frames[name] = frame
            elif self._is_edited(record):
                edited_masks.append(self.directory / record.mask_path)
            else:
                pending_frames[name] = frame
        if edited_masks:
            report.warnings.append(
                "Kept since they were edited, though their sources have changed: "
                f"{summarize_items(edited_masks)}. Delete a mask to have it made again."
            )
        return pending_frames

    def write_frame(self, record: FrameRecord, source: Path, image: bytes, mask: bytes) -> bool:
        """Store a frame, replacing the unedited files of an earlier result of the same name.

        Args:
            record: The frame's record.
            source: The image or video that the frame was read from.
            image: The content of the image file.
            mask: The content of the mask file.

        Returns:
            Whether the mask was written. It is not if an edited or unlisted file has its path.
        """
        self.has_partial_frame = True
        previous_result = self._results.get(record.name)
        replaceable_paths = []
        if previous_result is not None:
            replaceable_paths = self.manifest.list_files(previous_result)
            for path in self.manifest.inspect_files(previous_result).edited:
                self.manifest.release_file(path)
                replaceable_paths.remove(path)
        result = self._begin_frame(record, str(source.absolute()), previous_result)
        contents = {record.image_path: image, record.mask_path: mask}
        writable_paths = [path for path in contents if path in replaceable_paths or not self._exists(path)]
        for path in writable_paths:
            self.manifest.write_file(result, path, contents[path])
        self.records[record.name] = record
        self._results[record.name] = result
        self.manifest.commit_if_due()
        self.has_partial_frame = False
        return record.mask_path in writable_paths

    def remove_frame(self, name: str) -> None:
        """Remove the record and the unedited files of a frame, if it has any."""
        self.records.pop(name, None)
        if result := self._results.pop(name, None):
            self.manifest.remove_result(result)

    def write_summary(self, settings: LabelSettings, **details: Any) -> None:
        """Write ``labelling.json``.

        Args:
            settings: The settings, which a later run must repeat.
            **details: Further keys with their JSON values.
        """
        summary = {"format": _FORMAT_VERSION, "masks": "model-labelled", **asdict(settings), **details}
        text = json.dumps(summary, indent=2, ensure_ascii=False)
        self.write_file(_SUMMARY_FILE, f"{text}\n".encode(errors="backslashreplace"))

    def write_boxes(self) -> None:
        """Write ``boxes.json`` with the boxes of all records."""
        self.write_file(_BOXES_FILE, _encode_boxes(self.records))

    def write_file(self, path: str, content: bytes) -> None:
        """Write a file about all frames. If the user has edited it, write ``STEM.new.SUFFIX`` instead.

        Args:
            path: The POSIX path, relative to the directory.
            content: The content of the file.
        """
        checksum = str(zlib.crc32(content))
        previous_result = self.manifest.find_by_name(_SUMMARY_COMMAND, path)
        if self._exists(path):
            if previous_result is not None and previous_result.options == checksum:
                return
            if previous_result is None or self.manifest.inspect_files(previous_result).edited:
                edited_path = PurePosixPath(path)
                new_path = str(edited_path.with_suffix(f".new{edited_path.suffix}"))
                logger.info(
                    f"{self.directory / path} was edited, so the new version is written to {new_path}."
                )
                self.write_file(new_path, content)
                return
        result = self.manifest.begin_result(
            SourceResult(_SUMMARY_COMMAND, "", path, checksum), replaces=previous_result
        )
        self.manifest.write_file(result, path, content)

    def _exists(self, path: str) -> bool:
        return (self.directory / path).exists()

    def _is_edited(self, record: FrameRecord) -> bool:
        if not self.manifest.is_listed(record.mask_path):
            return True
        return bool(self.manifest.inspect_files(self._results[record.name]).edited)

    def _load_records(self) -> None:
        for result in self.manifest.find_results(_FRAME_COMMAND):
            self._results[result.name] = result
            record = FrameRecord.from_json(result.options)
            if self._exists(record.mask_path):
                self.records[record.name] = record

    def _check_settings(self, summary: dict[str, Any], settings: LabelSettings) -> None:
        for option, value in asdict(settings).items():
            stored_value = summary.get(option)
            if stored_value != value:
                raise UserError(
                    f"{self.directory} was created with --{option} {stored_value}, not {value}. "
                    f"Pass --{option} {stored_value}, or set --out to a new directory."
                )

    def _begin_frame(
        self, record: FrameRecord, source: str, previous_result: SourceResult | None = None
    ) -> SourceResult:
        line = record.to_json()
        result = self.manifest.begin_result(
            SourceResult(_FRAME_COMMAND, source, record.name, line, state=record.cache_key),
            replaces=previous_result,
        )
        self.manifest.add_record(result, _JOURNAL_FILE, f"{line}\n".encode())
        return result

    def _adopt_legacy_files(self, *, is_complete: bool) -> None:
        """Add the files of a directory without a manifest, as releases up to 0.2 wrote it."""
        records = _read_journal(self.directory)
        for record in records.values():
            result = self._begin_frame(record, source="")
            is_edited = compute_checksum(self.directory / record.mask_path) != record.mask_checksum
            self.manifest.adopt_file(result, record.mask_path, is_edited=is_edited)
            if self._exists(record.image_path):
                self.manifest.adopt_file(result, record.image_path)
        if self._exists(_JOURNAL_FILE):
            self.manifest.adopt_file(None, _JOURNAL_FILE)
        for path in filter(self._exists, (_SUMMARY_FILE, REVIEW_FILE, _BOXES_FILE)):
            is_edited = False
            checksum = ""
            if path == _BOXES_FILE:
                expected_content = _encode_boxes(records)
                is_edited = not _has_boxes(self.directory / path, expected_content, is_complete=is_complete)
                checksum = str(zlib.crc32(expected_content)) if is_complete else ""
            result = self.manifest.begin_result(SourceResult(_SUMMARY_COMMAND, "", path, checksum))
            self.manifest.adopt_file(result, path, is_edited=is_edited)
        self.manifest.commit()


def _read_journal(directory: Path) -> dict[str, FrameRecord]:
    """Return the latest valid record of each frame whose mask exists."""
    journal = directory / _JOURNAL_FILE
    if not journal.exists():
        return {}
    records = {}
    for line in journal.read_bytes().splitlines():
        # The frame of a line that a crash truncated is labeled again.
        with suppress(ValueError, TypeError):
            record = FrameRecord.from_json(line)
            if _VALID_IMAGE_PATH.fullmatch(record.image_path):
                records[record.name] = record
    return {name: record for name, record in records.items() if (directory / record.mask_path).exists()}


def _has_boxes(path: Path, expected_content: bytes, *, is_complete: bool) -> bool:
    """Return whether a ``boxes.json`` has the expected boxes. That of an incomplete run has a subset."""
    try:
        actual = json.loads(path.read_bytes())
        expected = json.loads(expected_content)
        return actual == expected if is_complete else actual.items() <= expected.items()
    except ValueError, AttributeError:
        return False


def _encode_boxes(records: dict[str, FrameRecord]) -> bytes:
    boxes_by_image = dict(sorted((record.image_path, record.boxes) for record in records.values()))
    return f"{json.dumps({'format': _FORMAT_VERSION, **boxes_by_image})}\n".encode()
