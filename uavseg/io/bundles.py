"""Writing a group of small related files, such as a table's formats, through the manifest."""

import logging
from collections.abc import Callable
from dataclasses import replace

from uavseg.io.manifest import OutputManifest, SourceResult

logger = logging.getLogger(__name__)

type Bundle = dict[str, bytes]
"""File contents, keyed by the part of each path that follows the name, such as ``.md`` or ``-plot.png``."""


def publish_bundle(
    manifest: OutputManifest,
    result: SourceResult,
    bundle: Bundle,
    get_path: Callable[[str, str], str] = str.__add__,
) -> str:
    """Write and commit ``bundle``, replacing the unedited files of the same source.

    Args:
        manifest: The manifest of the output directory.
        result: Identifies the source, and gives the preferred name.
        bundle: The files to write.
        get_path: Returns a file's path, given the name and the file's key in ``bundle``.

    Returns:
        The name used. If ``result.name`` belongs to another source, or to a file that the user created or
        edited, this is ``NAME-2``, ``NAME-3`` and so on.
    """

    def is_name_available(name: str, replaced_paths: list[str]) -> bool:
        paths = {get_path(name, key) for key in bundle}.difference(replaced_paths)
        return not any(manifest.is_listed(path) or (manifest.directory / path).exists() for path in paths)

    def is_replaceable(candidate: SourceResult) -> bool:
        if manifest.inspect_files(candidate).edited:
            return False
        return is_name_available(candidate.name, manifest.list_files(candidate))

    candidates = reversed(manifest.find_results(result.command, result.source))
    previous_result = next(filter(is_replaceable, candidates), None)
    if previous_result is not None:
        name = previous_result.name
    else:
        _remove_deleted_results(manifest, result.command)
        name = result.name
        number = 1
        while not is_name_available(name, []):
            number += 1
            name = f"{result.name}-{number}"
        if name != result.name:
            conflicting_path = manifest.directory / get_path(result.name, next(iter(bundle)))
            logger.info(
                f"{conflicting_path} holds another variant or your own changes, and is kept. "
                f"This one is named {name}."
            )
    result = manifest.begin_result(replace(result, name=name), replaces=previous_result)
    for key, content in bundle.items():
        manifest.write_file(result, get_path(name, key), content)
    manifest.commit()
    return name


def _remove_deleted_results(manifest: OutputManifest, command: str) -> None:
    """Remove the results whose files were all deleted, so that their names can be reused."""
    for result in manifest.find_results(command):
        if len(manifest.inspect_files(result, force_checksums=False).missing) == len(
            manifest.list_files(result)
        ):
            manifest.remove_result(result)
