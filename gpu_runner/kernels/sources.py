"""Fingerprints of the kernels' source, for versions and for the cache, and the cache's folder."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
_IMPORT = re.compile(rf"^from {__package__}\.([\w.]+) import ([\w, ]*)", re.MULTILINE)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilewright"
    return Path(os.environ.get("TILEWRIGHT_CACHE") or default)


@cache
def source_hash(module: str) -> str:
    """Eight hex digits for a module of this package, such as `triton.gemm`, and all it uses."""
    total = hashlib.sha256()
    for path in source_files(module):
        total.update(path.read_bytes())
    return total.hexdigest()[:8]


def source_files(module: str) -> list[Path]:
    """Imports are followed, so no list of a kernel's files can fall out of date."""
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        path = _HERE / f"{waiting.pop().replace('.', '/')}.py"
        if path.exists() and path not in found:
            found.add(path)
            for parent, names in _IMPORT.findall(path.read_text()):
                waiting += [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))]
    return sorted(found)
