"""The archive for UAVid's benchmark server: ``seqN/Labels/NAME.png`` in the dataset's colors."""

import errno
import io
import logging
import os
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from uavseg.data.layouts.uavid import CLASSES, UAVid
from uavseg.errors import UserError
from uavseg.io.discovery import InputFile, is_video
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.predict.jobs import SUBMISSION_COMMAND, SUBMISSION_FILE, PredictionJob
from uavseg.runtime.drawing import colorize_mask
from uavseg.structures import Classes
from uavseg.utils.concurrency import submit_ahead
from uavseg.utils.console import show_progress

logger = logging.getLogger(__name__)


class SubmissionWriter:
    """Packs predicted masks into ``submission.zip``.

    The constructor checks the model and the sources, so that an error shows before anything is predicted.

    Args:
        inputs: The source files.
        classes: The model's classes, which must be UAVid's in any order.

    Attributes:
        inputs: The sources that are UAVid's frames. Any label images beside them are excluded.
    """

    def __init__(self, inputs: list[InputFile], classes: Classes) -> None:
        if set(classes.names) != set(CLASSES.names):
            raise UserError(
                f"--submission requires a model with UAVid's classes ({', '.join(CLASSES.names)}), "
                f"but this model has {', '.join(classes.names)}."
            )
        colors = tuple(CLASSES.colors[CLASSES.names.index(name)] for name in classes.names)
        self._classes = replace(classes, colors=colors)
        entry_sources: dict[str, InputFile] = {}
        for source in inputs:
            entry_name = _get_entry_name(source.path)
            if entry_name is None:
                continue
            first_source = entry_sources.setdefault(entry_name, source)
            if first_source is not source:
                raise UserError(
                    f"{first_source.path} and {source.path} both map to {entry_name} in {SUBMISSION_FILE}. "
                    "Pass only one copy of UAVid."
                )
        if not entry_sources:
            raise UserError("--submission found no seqN/Images/ in the sources. Pass UAVid's test directory.")
        self.inputs = list(entry_sources.values())

    def check_overwrite_allowed(self, manifest: OutputManifest) -> None:
        """Raise ``UserError`` if the archive exists, and is unlisted or edited."""
        path = manifest.directory / SUBMISSION_FILE
        previous_result = manifest.find_by_name(SUBMISSION_COMMAND, SUBMISSION_FILE)
        if path.exists() and (previous_result is None or manifest.inspect_files(previous_result).edited):
            raise UserError(
                f"{path} was not written by uavseg, or was edited. "
                "Move it, or choose another directory for --out."
            )

    def write_archive(self, manifest: OutputManifest, jobs: list[PredictionJob]) -> None:
        """Write the archive, verify it and commit it.

        Args:
            manifest: The manifest of the output directory.
            jobs: The jobs of ``inputs``. Their masks must have been written.
        """
        mask_paths = {
            str(_get_entry_name(Path(job.source))): manifest.directory / str(job.mask_path) for job in jobs
        }
        previous_result = manifest.find_by_name(SUBMISSION_COMMAND, SUBMISSION_FILE)
        result = manifest.begin_result(
            SourceResult(SUBMISSION_COMMAND, "", SUBMISSION_FILE), replaces=previous_result
        )
        with manifest.stage_file(result, SUBMISSION_FILE) as staged_path:
            with zipfile.ZipFile(staged_path, "w") as archive:
                futures = submit_ahead(lambda name: self._encode_labels(mask_paths[name]), sorted(mask_paths))
                for entry_name, future in show_progress(futures, "Packing", len(mask_paths)):
                    archive.writestr(entry_name, future.result())
            with zipfile.ZipFile(staged_path) as archive:
                if corrupt_entry := archive.testzip():
                    raise OSError(errno.EIO, f"The entry {corrupt_entry} fails its checksum")
        manifest.commit()
        logger.info(f"Wrote {manifest.directory / SUBMISSION_FILE}")
        expected_count = UAVid.published_sizes["test"]
        if len(mask_paths) != expected_count:
            logger.info(
                f"It has {len(mask_paths)} frame(s), but the server expects the {expected_count} "
                "of the test split."
            )

    def _encode_labels(self, mask_path: Path) -> bytes:
        buffer = io.BytesIO()
        with Image.open(mask_path) as mask:
            Image.fromarray(colorize_mask(np.asarray(mask), self._classes)).save(buffer, "PNG")
        return buffer.getvalue()


def _get_entry_name(source_path: Path) -> str | None:
    """Return the path in the archive for ``seqN/Images/NAME.*``, and None for any other source."""
    path = Path(os.path.abspath(source_path))  # noqa: PTH100, because symbolic links must not be resolved
    sequence = path.parent.parent.name.lower()
    if not is_video(path) and path.parent.name.lower() == "images" and re.fullmatch(r"seq\d+", sequence):
        return f"{sequence}/Labels/{path.stem}.png"
    return None
