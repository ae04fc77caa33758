"""Allocating output names and record labels that no other source in an output directory uses."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, count
from pathlib import PurePosixPath

from uavseg.io.discovery import normalize_file_name
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.io.urls import redact_url
from uavseg.predict.jobs import PREDICT_COMMAND, SEQUENCE_KINDS, SourceKind


class NameAllocator:
    """Allocates the names and labels of one command's new sources.

    A name is the path of a source's outputs below ``masks/`` and ``overlays/``, without a suffix. A label
    identifies the source in the record files.

    Args:
        manifest: The results of earlier commands.
        default_names: The default name of each source of this command. No other source is renamed to one.
    """

    def __init__(self, manifest: OutputManifest, default_names: Iterable[str]) -> None:
        self._manifest = manifest
        self._reserved_names = set(map(normalize_file_name, default_names))
        self._reserved_labels: set[str] = set()
        self._is_sequence_name = cache(self._is_listed_sequence)

    def allocate_file_name(self, default_name: str, parent_name: str, kind: SourceKind) -> str:
        """Return ``default_name``, or ``parent_name/default_name`` if an earlier command has used it.

        Args:
            default_name: The name that the source's path gives.
            parent_name: The name of the source's directory. It gets a number if that is needed as well.
            kind: The kind of the source.
        """
        if self._is_available(default_name, kind):
            return default_name
        candidates = (f"{parent}/{default_name}" for parent in _iterate_numbered_names(parent_name))
        name = next(
            candidate
            for candidate in candidates
            if normalize_file_name(candidate) not in self._reserved_names
            and self._is_available(candidate, kind)
        )
        self._reserved_names.add(normalize_file_name(name))
        return name

    def allocate_live_name(self, url: str) -> str:
        """Return a new, timestamped name, because the frames of a live source cannot be predicted again."""
        stem = "-".join([*re.findall(r"[\w.]+", redact_url(url)), time.strftime("%Y%m%d-%H%M%S")])
        return next(name for name in _iterate_numbered_names(stem) if self._is_available(name, "live"))

    def allocate_label(self, result: SourceResult) -> str:
        """Return the source's path as it was given, or its resolved path if that label is in use."""
        numbered_labels = (f"{result.source} ({number})" for number in count(2))
        label = next(
            candidate
            for candidate in chain([result.label, result.source], numbered_labels)
            if candidate not in self._reserved_labels and not self._manifest.has_label(candidate)
        )
        self._reserved_labels.add(label)
        return label

    def _is_available(self, name: str, kind: SourceKind) -> bool:
        """Return whether a name is unused. The masks of a sequence need a directory to themselves."""
        if self._manifest.find_by_name(PREDICT_COMMAND, name):
            return False
        if kind in SEQUENCE_KINDS and self._manifest.has_names_below(PREDICT_COMMAND, name):
            return False
        return not any(self._is_sequence_name(str(parent)) for parent in PurePosixPath(name).parents[:-1])

    def _is_listed_sequence(self, name: str) -> bool:
        result = self._manifest.find_by_name(PREDICT_COMMAND, name)
        if result is None:
            return False
        if not result.options:  # An adopted result has no recorded kind, so it may be a sequence.
            return True
        return json.loads(result.options)["settings"]["kind"] in SEQUENCE_KINDS


def _iterate_numbered_names(stem: str) -> Iterator[str]:
    yield stem
    for number in count(2):
        yield f"{stem}-{number}"
