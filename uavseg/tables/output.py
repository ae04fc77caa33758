"""Writing a rendered table through the output manifest, with separate files for each variant."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from uavseg.io.bundles import publish_bundle
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.runs.identity import is_hashed
from uavseg.tables.expansion import TableEntry, TableRequest, get_override_key
from uavseg.tables.latex import TABULAR_SUFFIX

MANIFEST_COMMAND = "table"
# The longest time between the first and the last file of one rendering.
_MAX_WRITE_SECONDS = 5


class TableVariant(NamedTuple):
    """A table under one choice of data, seeds and overrides.

    Attributes:
        identity: That choice as JSON. It excludes the definition's content, so that an edited table
            replaces its previous files.
        finished_count: The number of finished runs.
        is_complete: Whether all runs are finished.
    """

    identity: str
    finished_count: int
    is_complete: bool

    @classmethod
    def combine(cls, variants: Iterable[TableVariant]) -> Self:
        """Return the variant of a page that contains all of ``variants``."""
        identities, finished_counts, completion_flags = zip(*variants, strict=True)
        return cls("\n".join(identities), sum(finished_counts), all(completion_flags))


def identify_variant(table_id: str, request: TableRequest, entries: Sequence[TableEntry]) -> TableVariant:
    """Identify a table's variant by everything that affects its scores.

    Args:
        table_id: The name of a built-in table, or the resolved path of a custom one.
        request: The command-line arguments.
        entries: The table's runs.
    """
    overrides = {get_override_key(override): override.partition("=")[2] for override in request.overrides}
    identity = {
        "table": table_id,
        "data": {entry.dataset: entry.run.dataset.fingerprint[:12] for entry in entries},
        "seeds": sorted(request.seeds),
        "overrides": {
            key: value
            for key, value in overrides.items()
            if is_hashed(key) or key.startswith(("recipe", "dataset.unlabeled", "dataset.fold"))
        },
    }
    finished_count = sum(entry.run.is_finished for entry in entries)
    return TableVariant(json.dumps(identity, sort_keys=True), finished_count, finished_count == len(entries))


def write_table(
    manifest: OutputManifest,
    name: str,
    variant: TableVariant,
    texts: dict[str, str],
    figures: dict[str, bytes],
) -> str:
    """Write a table's files, replacing only those of the same variant.

    Args:
        manifest: The open manifest of ``tables_dir``.
        name: The preferred stem of the files.
        variant: The variant that they show.
        texts: Text files by what follows the stem, such as ``.md``.
        figures: PNG files by what follows the stem, such as ``-plot.png``.

    Returns:
        The stem that was used. It has a number if ``name`` belongs to other files.
    """
    bundle = {suffix: text.encode(errors="backslashreplace") for suffix, text in texts.items()} | figures
    source = variant.identity
    # Gaps never replace scores, as they would after runs were deleted or with another runs_dir.
    previous_counts = [int(result.options) for result in manifest.find_results(MANIFEST_COMMAND, source)]
    if not variant.is_complete and variant.finished_count < max(previous_counts, default=0):
        source += " incomplete"
    elif not previous_counts:
        _adopt_released_table(manifest, SourceResult(MANIFEST_COMMAND, source, name, "0"), bundle)
    result = SourceResult(MANIFEST_COMMAND, source, name, str(variant.finished_count))
    return publish_bundle(manifest, result, bundle)


def _adopt_released_table(manifest: OutputManifest, result: SourceResult, bundle: dict[str, bytes]) -> None:
    """Add unedited files of releases up to 0.2 to the manifest, if ``bundle`` has all their scores."""
    # Those releases wrote no tabular-only files.
    paths = [f"{result.name}{suffix}" for suffix in bundle if not suffix.endswith(TABULAR_SUFFIX)]
    files = [manifest.directory / path for path in paths]
    if ".csv" not in bundle or any(map(manifest.is_listed, paths)) or not all(map(Path.is_file, files)):
        return
    # They were written in the order of the bundle, so a later edit shows in the modification times.
    mtimes = [file.stat().st_mtime for file in files]
    is_unedited = mtimes == sorted(mtimes) and mtimes[-1] - mtimes[0] < _MAX_WRITE_SECONDS
    stored_scores = _parse_scores((manifest.directory / f"{result.name}.csv").read_bytes())
    if is_unedited and stored_scores and stored_scores <= _parse_scores(bundle[".csv"]):
        manifest.begin_result(result)
        for path in paths:
            manifest.adopt_file(result, path)


def _parse_scores(csv_content: bytes) -> set[tuple[str, ...]]:
    """Return the dataset, row, metric and mean of each CSV record that has a mean."""
    records = csv.reader(csv_content.decode(errors="replace").splitlines())
    return {tuple(record[:4]) for record in records if len(record) >= 4 and record[3]}
