"""The JSON export: the stored policies, laid out so that a table has one row to a line."""

import json
from collections.abc import Sequence

from tilewright.core.files import format_header
from tilewright.exports.names import file_stem
from tilewright.policy.policy_set import POLICY_SET_VERSION, PolicySet


def render(policy_sets: Sequence[PolicySet]) -> dict[str, str]:
    families = [policy_set.to_json() for policy_set in policy_sets]
    document = {**format_header("export", POLICY_SET_VERSION), "families": families}
    return {f"{file_stem(policy_sets)}.json": _format_json(document, "") + "\n"}


def install_steps(policy_sets: Sequence[PolicySet]) -> list[str]:
    return [
        "# Install tilewright or tilewright-lite where the policy is used. Then, in your code:",
        f'# policy = tilewright.load_policy("$out/{file_stem(policy_sets)}.json")',
    ]


def _format_json(value: object, margin: str) -> str:
    """Return indented JSON with a table's rows on one line each; `indent=` triples the size."""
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
