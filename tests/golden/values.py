"""``values.json``: the recorded measurements of each component."""

import json
from pathlib import Path

VALUES_FILE = Path(__file__).with_name("values.json")


def read_values():
    return json.loads(VALUES_FILE.read_bytes())


def write_values(values):
    """Write one line for each measurement, so that a diff shows which ones changed."""
    blocks = []
    for component, measured in sorted(values.items()):
        lines = ",\n".join(
            f"    {json.dumps(key)}: {json.dumps(numbers)}" for key, numbers in measured.items()
        )
        blocks.append(f"  {json.dumps(component)}: {{\n{lines}\n  }}")
    VALUES_FILE.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")
