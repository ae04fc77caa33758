"""Recording the code that produced a result, and comparing that record with the installed code.

``lock.json`` gives each component a revision and the hash of its source. ``make lock`` maintains it.
"""

import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from uavseg.runs.components import list_modules
from uavseg.utils.hashing import hash_text
from uavseg.utils.source import find_source_file

LOCK_FILE = Path(__file__).with_name("lock.json")
UNLOCKED_REVISION = 0


class ComponentState(TypedDict):
    """The version of a component's source, as stored in ``run.json``.

    Attributes:
        revision: The revision in the lock file, or ``UNLOCKED_REVISION`` for a third-party component.
        hash: The hash of the source. Present only if it differs from the lock file.
        edited: The digest of each module that differs from the lock file. Present together with ``hash``.
    """

    revision: int
    hash: NotRequired[str]
    edited: NotRequired[dict[str, str]]


@cache
def read_lock() -> dict[str, Any]:
    """Return the content of ``lock.json``: the ``components``, and the digests of their ``modules``."""
    return json.loads(LOCK_FILE.read_bytes())


@cache
def hash_component(component: str) -> str:
    """Hash the source of a component's modules. The result is cached for the life of the process."""
    return hash_text(json.dumps(list_modules(component)))


def get_component_state(component: str) -> ComponentState:
    """Return the state of a component's source, as this process first read it."""
    lock = read_lock()
    locked_state = lock["components"].get(component, {"revision": UNLOCKED_REVISION, "hash": None})
    source_hash = hash_component(component)
    if locked_state["hash"] == source_hash:
        return {"revision": locked_state["revision"]}
    digests = list_modules(component)
    edited = {module: digest for module, digest in digests.items() if lock["modules"].get(module) != digest}
    return {"revision": locked_state["revision"], "hash": source_hash, "edited": edited}


def get_component_states(components: Iterable[str]) -> dict[str, ComponentState]:
    """Return the state of each component, by name."""
    return {component: get_component_state(component) for component in components}


def explain_changes(
    component: str, recorded: ComponentState, is_affected: Callable[[str], bool]
) -> list[str]:
    """Return the reasons why a result is stale; none if it is current.

    Args:
        component: The component's name.
        recorded: Its state when the result was produced.
        is_affected: Whether the result meets a named condition. A revision may be limited to one.
    """
    if recorded.get("hash") == hash_component(component):
        return []
    current = get_component_state(component)
    changes = read_lock()["components"].get(component, {}).get("changes", {})
    reasons = [
        f"{component}, revision {revision}: {change['reason']}"
        for revision, change in changes.items()
        if int(revision) > recorded["revision"]
        and ("condition" not in change or is_affected(change["condition"]))
    ]
    if recorded["revision"] > current["revision"]:
        reasons.append(
            f"{component}: revision {recorded['revision']} is newer than the installed revision "
            f"{current['revision']}."
        )
    if "hash" in recorded or "hash" in current:
        recorded_digests = recorded.get("edited", {})
        current_digests = current.get("edited", {})
        reasons += [
            f"{find_source_file(module) or module} differs."
            for module in recorded_digests | current_digests
            if recorded_digests.get(module) != current_digests.get(module)
        ]
        if not reasons:
            reasons.append(f"The source of {component} differs.")
    return reasons
