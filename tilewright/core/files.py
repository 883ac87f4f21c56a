"""Stored files that survive a kill at any moment, and that say which format they are in."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError

# MERGED: Where the home and the settings are. The pipeline and a bare runner must agree on both.


def home_folder() -> Path:
    return Path(os.environ.get("TILEWRIGHT_HOME") or ".tilewright").expanduser().absolute()


def find_settings_file(home: Path, name: str) -> Path | None:
    """In the current folder, or else in the home."""
    return next((path for path in (Path.cwd() / name, home / name) if path.exists()), None)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It becomes `path`, whole, only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
        _flush(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def atomic_write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


@contextmanager
def file_lock(path: Path, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The system releases it if the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if on_wait:
                on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def stable_hash(*parts: object) -> str:
    """Sixteen hex digits that identify `parts`, the same in every process and release."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def format_header(kind: str, version: int) -> dict[str, Any]:
    """The keys that open every JSON document that Tilewright stores."""
    return {"format": f"tilewright-{kind}", "format_version": version}


def check_format_header(document: object, kind: str, version: int, origin: object) -> None:
    """Refuse a document of another kind, or from a release newer than this one."""
    if not isinstance(document, Mapping) or document.get("format") != f"tilewright-{kind}":
        raise TilewrightError(f"{origin} is not a Tilewright {kind} file.")
    found = document.get("format_version")
    if found not in range(1, version + 1):
        raise TilewrightError(
            f"{origin} has {kind} format {found}, and this release reads up to {version}. "
            "Upgrade Tilewright."
        )


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON document that opens with `stamp(kind, version)` or an older one."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
    except OSError as error:
        raise TilewrightError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TilewrightError(f"{path} is not a Tilewright {kind} file: {error}.") from error
    check_format_header(document, kind, version, path)
    return document
