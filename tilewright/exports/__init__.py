"""Policies as files: exactly, in C++, Python and JSON; approximately, in libraries' own formats."""

from collections.abc import Callable, Sequence

from tilewright.exports.cpp import cpp_header
from tilewright.exports.json_document import json_document
from tilewright.exports.names import identifier
from tilewright.exports.python import python_module
from tilewright.policy.policy_set import PolicySet

EXACT: dict[str, tuple[str, Callable[[Sequence[PolicySet]], str]]] = {
    "cpp": (".hpp", cpp_header),
    "python": (".py", python_module),
    "json": (".json", json_document),
}
# Modules of this package, each with `applies` and `render`, in a library's own format.
APPROXIMATE = ("tensile", "aiter", "triton")


def exact_file(kind: str, heuristics: Sequence[PolicySet]) -> tuple[str, str]:
    """The name and text of the file that holds all of one target's policies."""
    suffix, render = EXACT[kind]
    return f"{identifier('tilewright_' + heuristics[0].target.name)}{suffix}", render(heuristics)
