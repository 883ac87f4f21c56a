"""The JSON export: the stored policies, laid out so that a table has one row to a line."""

import json
from collections.abc import Sequence

from tilewright.core.files import format_header
from tilewright.policy.policy_set import POLICY_SET_VERSION, PolicySet


def json_document(heuristics: Sequence[PolicySet]) -> str:
    families = [heuristic.to_json() for heuristic in heuristics]
    return (
        _format_json({**format_header("export", POLICY_SET_VERSION), "families": families}, "")
        + "\n"
    )


def _format_json(value: object, margin: str) -> str:
    """`json.dumps` would give each number its own line, and triple a policy's size."""
    inner = margin + " "
    if isinstance(value, dict) and value and "config" not in value:
        brackets = "{}"
        lines = [f"{json.dumps(key)}: {_format_json(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        brackets, lines = "[]", [_format_json(item, inner) for item in value]
    elif isinstance(value, list) and value and isinstance(value[0], list):
        brackets, lines = "[]", [json.dumps(row, separators=(",", ":")) for row in value]
    else:
        return json.dumps(value)
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{brackets[1]}"
