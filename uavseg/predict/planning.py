"""Deciding which sources to predict and which to skip, before any output is written."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from uavseg.errors import UserError
from uavseg.io.discovery import InputFile, find_images, is_video
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.io.naming import assign_output_names
from uavseg.io.raster import is_windowed_tiff
from uavseg.io.sources import (
    CONFIDENCE_DIRECTORY,
    MASKS_DIRECTORY,
    MOT_DIRECTORY,
    OVERLAYS_DIRECTORY,
    POLYGONS_DIRECTORY,
)
from uavseg.predict.fingerprints import (
    DAMAGED_CONTENT,
    MAX_FULL_HASH_BYTES,
    hash_sidecars,
    hash_source,
    read_source_state,
)
from uavseg.predict.jobs import (
    PREDICT_COMMAND,
    SEQUENCE_KINDS,
    PolygonFormat,
    PredictionJob,
    PredictionOptions,
    SourceKind,
)
from uavseg.predict.naming import NameAllocator
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import TaskType

# By source kind, the suffixes of the mask and the confidence, and of the overlay. No suffix is a directory.
_OUTPUT_SUFFIXES = {
    "image": (".png", ".jpg"),
    "map": (".tif", ".tif"),
    "video": ("", ".mp4"),
    "live": ("", ".mp4"),
}


@dataclass
class JobPlan:
    """The jobs of one command, and the messages about them.

    Attributes:
        pending: The jobs to run.
        complete: The jobs whose results already exist.
        errors: A message for each source whose previous results were edited and cannot be replaced.
        notices: Informational messages.
    """

    pending: list[PredictionJob] = field(default_factory=list)
    complete: list[PredictionJob] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def plan_jobs(
    manifest: OutputManifest,
    inputs: list[InputFile],
    live_url: str | None,
    info: ModelInfo,
    options: PredictionOptions,
) -> JobPlan:
    """Plan a job for each file, and then one for a camera or stream.

    Args:
        manifest: The manifest of the output directory.
        inputs: The source files.
        live_url: The camera or stream, if there is one.
        info: The model's metadata.
        options: The settings that the outputs depend on.

    Raises:
        UserError: An output would replace, or be written among, files that uavseg did not write.
    """
    mask_directory = manifest.directory / MASKS_DIRECTORY
    # Predictions among ground-truth masks could be mistaken for labels, even if they replaced none.
    if options.masks and mask_directory.is_dir() and not manifest.has_results(PREDICT_COMMAND):
        for path in find_images(mask_directory):
            _reject_unlisted_file(path)
    default_names = [name.as_posix() for name in assign_output_names(inputs)]
    planner = _JobPlanner(manifest, options, NameAllocator(manifest, default_names), info.task)
    for source, default_name in zip(inputs, default_names, strict=True):
        planner.add_file(source, default_name, _detect_source_kind(source.path, info))
    if live_url:
        planner.add_live_source(live_url)
    return planner.finalize_plan()


class _JobPlanner:
    def __init__(
        self, manifest: OutputManifest, options: PredictionOptions, allocator: NameAllocator, task: TaskType
    ) -> None:
        self._manifest = manifest
        self._options = options
        self._allocator = allocator
        self._task = task
        self._plan = JobPlan()
        self._renamed_jobs: list[PredictionJob] = []
        self._edited_paths: list[str] = []

    def add_file(self, source: InputFile, default_name: str, kind: SourceKind) -> None:
        resolved_path = source.path.resolve()
        state, file_size = read_source_state(resolved_path)
        result = SourceResult(
            PREDICT_COMMAND, str(resolved_path), default_name, state=state, label=str(source.path)
        )
        settings = self._get_common_settings(kind) | {"sidecars": hash_sidecars(source.path)}
        if self._options.gsd:
            settings["gsd"] = self._options.gsd
        if self._options.bands:
            settings["bands"] = list(self._options.bands)
        if kind == "video":
            settings |= {"every": self._options.every, "max_frames": self._options.max_frames}
        if file_size > MAX_FULL_HASH_BYTES:
            settings["state"] = state

        previous_result = self._find_previous_result(result)
        if previous_result and previous_result.name:
            result.name = previous_result.name
        else:
            parent_name = source.base_directory.resolve().name or "source"
            result.name = self._allocator.allocate_file_name(default_name, parent_name, kind)
        result.label = previous_result.label if previous_result else self._allocator.allocate_label(result)

        outputs = self._merge_outputs(kind, settings, previous_result)
        result.options = json.dumps({"settings": settings, "outputs": outputs})
        job = _build_job(kind, str(source.path), result, outputs, previous_result)
        if previous_result is None and result.name != default_name:
            self._renamed_jobs.append(job)
        self._schedule_job(job)

    def add_live_source(self, url: str) -> None:
        name = self._allocator.allocate_live_name(url)
        settings = self._get_common_settings("live")
        outputs = self._merge_outputs("live", settings, None)
        options = json.dumps({"settings": settings, "outputs": outputs})
        result = SourceResult(PREDICT_COMMAND, name, name, options, label=name)
        self._schedule_job(_build_job("live", url, result, outputs))

    def finalize_plan(self) -> JobPlan:
        """Return the plan, with notices of the renamed sources and the edited files."""
        directory = self._manifest.directory
        if self._renamed_jobs:
            job, *other_jobs = self._renamed_jobs
            remainder = f" {len(other_jobs):,} more source(s) are renamed as well." if other_jobs else ""
            self._plan.notices.append(
                f"{directory} has results of another source with the same name as {job.source}, "
                f"whose outputs are therefore named {job.result.name}.{remainder}"
            )
        if self._edited_paths:
            path, *other_paths = self._edited_paths
            remainder = f" and {len(other_paths):,} more" if other_paths else ""
            self._plan.notices.append(f"Kept as edited: {directory / path}{remainder}.")
        return self._plan

    def _get_common_settings(self, kind: SourceKind) -> dict[str, Any]:
        settings: dict[str, Any] = {"kind": kind, "model": self._options.model}
        if self._options.zones:
            settings["ignore"] = self._options.zones.to_json()
        return settings

    def _find_previous_result(self, result: SourceResult) -> SourceResult | None:
        """Return the listed result of the same source, and set ``result.content`` if it has been determined.

        A file with different content at the same path is a different source.
        """
        candidates = self._manifest.find_results(PREDICT_COMMAND, result.source)
        if not candidates:
            return None
        matches = [candidate for candidate in candidates if candidate.state == result.state]
        if matches:
            result.content = matches[-1].content
            return matches[-1]
        result.content = hash_source(Path(result.source))
        matches = [candidate for candidate in candidates if candidate.content == result.content]
        if not matches:
            # Earlier releases recorded no content, and a damaged file may have been copied again.
            matches = [
                candidate
                for candidate in candidates
                if not candidate.content or candidate.content == DAMAGED_CONTENT
            ]
        return matches[-1] if matches else None

    def _merge_outputs(
        self, kind: SourceKind, settings: dict[str, Any], previous_result: SourceResult | None
    ) -> dict[str, Any]:
        """Return the requested outputs, and those of a previous result with the same settings."""
        options = self._options
        previous_options = json.loads(previous_result.options or "{}") if previous_result else {}
        outputs = previous_options["outputs"] if previous_options.get("settings") == settings else {}
        requests = {
            MASKS_DIRECTORY: options.masks,
            OVERLAYS_DIRECTORY: options.overlays,
            CONFIDENCE_DIRECTORY: options.confidence,
        }
        outputs |= {key: is_requested or outputs.get(key, False) for key, is_requested in requests.items()}
        if options.polygons and kind not in SEQUENCE_KINDS:
            outputs |= {options.polygons: True, "min_area": options.min_area}
        if kind in SEQUENCE_KINDS and self._task is TaskType.DETECTION:
            outputs[MOT_DIRECTORY] = True
        return outputs

    def _schedule_job(self, job: PredictionJob) -> None:
        previous_result = job.previous_result
        if previous_result and previous_result.complete and previous_result.options == job.result.options:
            inspection = self._manifest.inspect_files(previous_result, force_checksums=False)
            if not inspection.missing:
                self._edited_paths += inspection.edited
                self._plan.complete.append(job)
                return
        edited_paths = self._manifest.inspect_files(previous_result).edited if previous_result else []
        if edited_paths:
            self._plan.errors.append(
                f"{self._manifest.directory / edited_paths[0]} was edited, so the results of {job.source} "
                "are not replaced. Move or delete that file, or choose another directory for --out."
            )
            return
        for output_path in job.output_paths:
            self._check_overwrite_allowed(self._manifest.directory / output_path)
        self._plan.pending.append(job)

    def _check_overwrite_allowed(self, output_path: Path) -> None:
        """Raise ``UserError`` for an unlisted file at ``output_path``, or an unlisted frame below it."""
        if output_path.is_dir():
            existing_paths = [path for path in find_images(output_path) if path.stem.isdecimal()]
        else:
            existing_paths = [output_path] if output_path.exists() else []
        for path in existing_paths:
            if not self._manifest.is_listed(path.relative_to(self._manifest.directory).as_posix()):
                _reject_unlisted_file(path)


def _build_job(
    kind: SourceKind,
    source: str,
    result: SourceResult,
    outputs: dict[str, Any],
    previous_result: SourceResult | None = None,
) -> PredictionJob:
    mask_suffix, overlay_suffix = _OUTPUT_SUFFIXES[kind]

    def get_path(directory: str, suffix: str) -> str | None:
        return f"{directory}/{result.name}{suffix}" if outputs.get(directory) else None

    return PredictionJob(
        kind,
        source,
        result,
        get_path(MASKS_DIRECTORY, mask_suffix),
        get_path(OVERLAYS_DIRECTORY, overlay_suffix),
        previous_result,
        get_path(CONFIDENCE_DIRECTORY, mask_suffix),
        {
            suffix: f"{POLYGONS_DIRECTORY}/{result.name}.{suffix}"
            for suffix in PolygonFormat
            if suffix in outputs
        },
        outputs.get("min_area"),
        get_path(MOT_DIRECTORY, ".txt"),
    )


def _detect_source_kind(path: Path, info: ModelInfo) -> SourceKind:
    if is_video(path):
        return "video"
    supports_windows = info.feed == "tiled" and info.task is TaskType.SEGMENTATION
    return "map" if supports_windows and is_windowed_tiff(path) else "image"


def _reject_unlisted_file(path: Path) -> NoReturn:
    raise UserError(
        f"{path} was not written by uavseg, and predictions would replace it or be mixed with it. "
        "Choose another directory for --out."
    )
