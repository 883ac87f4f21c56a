"""Fingerprints of the kernels' source, for versions and for the build cache."""

import hashlib
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent


@cache
def source_hash(*names: str) -> str:
    """Eight hex digits for the named files and folders beside this one."""
    total = hashlib.sha256()
    for path in (_HERE / name for name in names):
        for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
            total.update(file.read_bytes())
    return total.hexdigest()[:8]
