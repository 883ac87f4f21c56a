"""Policies as files that depend on nothing: a C++17 header, a Python module, and JSON."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from heuristics.exports.cpp import cpp_header
from heuristics.exports.names import identifier
from heuristics.exports.python import python_module
from heuristics.heuristic import HEURISTIC_VERSION, Heuristic
from workloads.files import stamp, write_text


def json_document(heuristics: Sequence[Heuristic]) -> str:
    families = [heuristic.to_json() for heuristic in heuristics]
    return json.dumps({**stamp("export", HEURISTIC_VERSION), "families": families}, indent=1) + "\n"


FORMATS: dict[str, tuple[str, Callable[[Sequence[Heuristic]], str]]] = {
    "cpp": (".hpp", cpp_header),
    "python": (".py", python_module),
    "json": (".json", json_document),
}


def export(kind: str, heuristics: Sequence[Heuristic], folder: Path) -> Path:
    """Write one target's policies. A file that would not change is left alone, for `make`."""
    suffix, render = FORMATS[kind]
    path = folder / f"{identifier('tilewright_' + heuristics[0].target.name)}{suffix}"
    text = render(heuristics)
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text)
    return path
