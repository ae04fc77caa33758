"""Writing an export through its directory's manifest."""

from pathlib import Path

from uavseg.errors import UserError
from uavseg.io.manifest import OutputManifest, SourceResult, open_manifest
from uavseg.runtime.backends.loader import load_engine
from uavseg.runtime.formats import list_model_files
from uavseg.runtime.header import FORMAT_KEY
from uavseg.runtime.metadata import ModelInfo
from uavseg.utils.hashing import compute_checksum

_COMMAND_NAME = "export"
_LAST_VERSION_WITHOUT_MANIFEST = 2


def check_destination(file: Path, source: Path, info: ModelInfo) -> None:
    """Check that an export may be written, before the expensive work starts.

    Args:
        file: The export's path.
        source: The ``model.safetensors`` to export.
        info: Its description.

    Raises:
        UserError: ``file`` exists, and is not an unmodified export of ``source``.
    """
    with open_manifest(file.parent) as manifest:
        _find_replaceable_result(manifest, file, source, info)


def write_export(file: Path, source: Path, info: ModelInfo, contents: dict[str, bytes], options: str) -> None:
    """Write an export's files together, replacing any previous export of ``source`` with that name.

    Args:
        file: The export's path.
        source: The exported ``model.safetensors``.
        info: Its description.
        contents: The content of each file by suffix, in the order of ``list_model_files``.
        options: A description of the export's options, for the manifest.
    """
    with open_manifest(file.parent) as manifest:
        previous = _find_replaceable_result(manifest, file, source, info)
        result = SourceResult(
            _COMMAND_NAME, str(source.resolve()), file.name, options, str(compute_checksum(source))
        )
        manifest.begin_result(result, replaces=previous)
        for path, content in zip(list_model_files(file), contents.values(), strict=True):
            manifest.write_file(result, path.name, content)
        manifest.commit()


def _find_replaceable_result(
    manifest: OutputManifest, file: Path, source: Path, info: ModelInfo
) -> SourceResult | None:
    """Return the manifest entry that the export replaces, if any.

    A conflict raises ``UserError``. With another file name instead, a script would deploy the old file.
    """
    previous = manifest.find_by_name(_COMMAND_NAME, file.name)
    existing_paths = [path for path in list_model_files(file) if path.exists()]
    if not existing_paths:
        return previous
    if previous is None and _is_released_export(file, info):
        previous = manifest.begin_result(SourceResult(_COMMAND_NAME, str(source.resolve()), file.name))
        for path in existing_paths:
            manifest.adopt_file(previous, path.name)
    if previous is None or not all(manifest.is_listed(path.name) for path in existing_paths):
        cause = "is not an export of this model"
    elif manifest.inspect_files(previous).edited:
        cause = "was changed after it was exported"
    elif previous.source != str(source.resolve()) and previous.content != str(compute_checksum(source)):
        cause = f"is the export of {previous.source}"
    else:
        return previous
    names = " and ".join(map(str, existing_paths))
    raise UserError(f"The export would replace {names}, which {cause}. Delete it, or change --out.")


def _is_released_export(file: Path, info: ModelInfo) -> bool:
    """Whether a release up to 0.2, which wrote no manifest, exported ``file`` from a similar model."""
    try:
        engine, stored_info = load_engine(file, "cpu")
    except UserError:
        return False
    version = int(engine.metadata[FORMAT_KEY])  # type: ignore[attr-defined]
    is_similar = stored_info.architecture == info.architecture and stored_info.classes == info.classes
    return version <= _LAST_VERSION_WITHOUT_MANIFEST and is_similar
