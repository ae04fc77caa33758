"""Reading the provenance that releases up to 0.2 stored: one digest per module, in ``run.json`` format 1."""

import ast
import json
from functools import cache
from pathlib import Path
from typing import Any

from uavseg.runs.components import list_project_components
from uavseg.runs.provenance import UNLOCKED_REVISION, ComponentState, get_component_state
from uavseg.runs.segments import Segment
from uavseg.utils.hashing import SHORT_DIGEST_LENGTH, hash_json
from uavseg.utils.source import find_source_file, parse_without_docstrings

RELEASED_REVISION = 1
UNKNOWN_COMPONENT = "unknown"


@cache
def read_released() -> dict[str, Any]:
    """Return the frozen ``class_ids`` that run names hash, and the ``digests`` of released modules."""
    return json.loads(Path(__file__).with_name("released.json").read_bytes())


def convert_code_record(code: dict[str, str], components: list[str], *, uses_validation: bool) -> Segment:
    """Convert the provenance of a format 1 record to a segment.

    Args:
        code: The record's digest of each module. Unknown digests make the segment stale.
        components: The run's components.
        uses_validation: Whether validation scores selected the checkpoint.
    """
    states: dict[str, ComponentState] = {
        name: {"revision": RELEASED_REVISION}
        if name in list_project_components()
        else get_component_state(name)
        for name in components
    }
    edited = {module: digest for module, digest in code.items() if not _is_known_digest(module, digest)}
    if edited:
        states[UNKNOWN_COMPONENT] = {"revision": UNLOCKED_REVISION, "hash": "", "edited": edited}
    return Segment(
        stage="run",
        steps=[],
        components=states,
        uses_validation=uses_validation,
        libraries={},
        precision=None,
        winograd=None,
    )


@cache
def _is_known_digest(module: str, digest: str) -> bool:
    """Return whether a digest matches a released version of the module, or its current source."""
    if digest[:SHORT_DIGEST_LENGTH] in read_released()["digests"].get(module, ()):
        return True
    path = find_source_file(module)
    if path is None or not path.exists():
        return False
    return digest == hash_json(ast.unparse(parse_without_docstrings(path)))
