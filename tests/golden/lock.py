"""``make lock``: bring ``lock.json`` up to date with the source, if the golden values allow it."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.golden.values import read_values, write_values
from uavseg.runs.components import list_modules, list_project_components
from uavseg.runs.conditions import CONDITIONS
from uavseg.runs.provenance import LOCK_FILE, hash_component, read_lock


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make lock ARGS=…", description=__doc__)
    parser.add_argument("--reason", help="why results change; shown to users whose runs become stale")
    parser.add_argument(
        "--revise",
        nargs="+",
        default=[],
        choices=list_project_components(),
        metavar="COMPONENT",
        help="the components that get a new revision; by default, the edited ones whose values changed",
    )
    parser.add_argument("--condition", choices=CONDITIONS, help="only the runs that meet it become stale")
    return parser.parse_args()


def measure_components(components):
    from tests.golden.measurements import golden_environment, measure_component

    values = {}
    with tempfile.TemporaryDirectory() as directory, golden_environment(Path(directory)):
        for component in components:
            print(f"Measuring {component}", flush=True)
            values[component] = measure_component(component)
    return values


def build_lock(revised, change):
    """Return the lock of the present source, in which the components ``revised`` have a new revision."""
    components = {}
    modules = {}
    for component in sorted(list_project_components()):
        entry = read_lock()["components"].get(component, {"revision": 1}) | {
            "hash": hash_component(component)
        }
        if component in revised:
            entry["revision"] += 1
            entry["changes"] = entry.get("changes", {}) | {str(entry["revision"]): change}
        components[component] = entry
        modules |= list_modules(component)
    return {"components": components, "modules": dict(sorted(modules.items()))}


def main():
    from tests.golden.measurements import find_differences

    arguments = parse_arguments()
    locked = read_lock()["components"]
    expected = read_values()
    components = list(list_project_components())
    edited = [name for name in components if locked.get(name, {}).get("hash") != hash_component(name)]
    # An edit of one component can move the values of the others, which run on top of it.
    actual = measure_components(components if edited or arguments.revise else [])
    differences = {
        name: find_differences(actual[name], expected[name]) for name in actual if name in expected
    }
    changed = [name for name, keys in differences.items() if keys]
    revised = arguments.revise or [name for name in changed if name in edited]

    if (changed or revised) and not (revised and arguments.reason):
        for name in changed:
            print(f"{name} gives other values: {', '.join(differences[name][:4])}", file=sys.stderr)
        option = "" if revised else "--revise COMPONENT "
        sys.exit(
            "Results change, so the lock needs a new revision. Undo the edit, or run:\n"
            f"  make lock ARGS=\"{option}--reason 'What changes, in a sentence for users.'\""
        )
    if arguments.reason and not revised:
        sys.exit("No golden value changed. To make finished runs stale anyway, add --revise COMPONENT.")

    change = {"reason": arguments.reason} | (
        {"condition": arguments.condition} if arguments.condition else {}
    )
    lock = build_lock(revised, change)
    write_values(
        {
            name: actual[name] if name in changed or name not in expected else expected[name]
            for name in components
        }
    )
    LOCK_FILE.write_text(json.dumps(lock, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    print(
        f"New revision of: {', '.join(revised)}."
        if revised
        else "The golden values hold. Finished runs stay current."
    )


if __name__ == "__main__":
    main()
