"""Policies as files: exactly, in C++, Python and JSON; approximately, in libraries' own formats."""

import json
from collections.abc import Callable, Sequence

from heuristics.exports.cpp import cpp_header
from heuristics.exports.names import identifier
from heuristics.exports.python import python_module
from heuristics.heuristic import HEURISTIC_VERSION, Heuristic
from workloads.files import stamp


def json_document(heuristics: Sequence[Heuristic]) -> str:
    families = [heuristic.to_json() for heuristic in heuristics]
    return json.dumps({**stamp("export", HEURISTIC_VERSION), "families": families}, indent=1) + "\n"


EXACT: dict[str, tuple[str, Callable[[Sequence[Heuristic]], str]]] = {
    "cpp": (".hpp", cpp_header),
    "python": (".py", python_module),
    "json": (".json", json_document),
}
# Modules of this package, each with `applies` and `render`, in a library's own format.
APPROXIMATE = ("tensile", "aiter", "triton")


def exact_file(kind: str, heuristics: Sequence[Heuristic]) -> tuple[str, str]:
    """The name and text of the file that holds all of one target's policies."""
    suffix, render = EXACT[kind]
    return f"{identifier('tilewright_' + heuristics[0].target.name)}{suffix}", render(heuristics)
