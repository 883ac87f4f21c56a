"""Lays out JSON for people and for git: indented, with a table's rows on one line each."""

import json


def format_json(value: object, margin: str = "") -> str:
    """Return the value as JSON text. `json.dumps(indent=)` would triple a policy's size."""
    inner = margin + " "
    if isinstance(value, dict) and value and not isinstance(value.get("config"), dict):
        brackets = "{}"
        lines = [f"{json.dumps(key)}: {format_json(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        brackets, lines = "[]", [format_json(item, inner) for item in value]
    elif isinstance(value, list) and value and isinstance(value[0], list):
        brackets, lines = "[]", [json.dumps(row, separators=(",", ":")) for row in value]
    else:
        return json.dumps(value)
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{brackets[1]}"
