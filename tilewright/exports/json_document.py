"""The JSON export: the stored policies, laid out so that a table has one row to a line."""

from collections.abc import Sequence

from tilewright.core.files import format_header
from tilewright.exports.names import file_stem
from tilewright.policy.json_text import format_json
from tilewright.policy.policy_set import PolicySet


def render(policy_sets: Sequence[PolicySet]) -> dict[str, str]:
    families = [policy_set.to_json() for policy_set in policy_sets]
    version = max(policy_set.format_version for policy_set in policy_sets)
    document = {**format_header("export", version), "families": families}
    return {f"{file_stem(policy_sets)}.json": format_json(document) + "\n"}


def install_steps(policy_sets: Sequence[PolicySet]) -> list[str]:
    return [
        "# Install tilewright or tilewright-lite where the policy is used. Then, in your code:",
        f'# policy = tilewright.load_policy("$out/{file_stem(policy_sets)}.json")',
    ]
