"""Locates the home, and writes files that survive a kill and that state their format."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError


def home_folder() -> Path:
    """Return `$TILEWRIGHT_HOME`, or else `.tilewright` in the current folder."""
    return Path(os.environ.get("TILEWRIGHT_HOME") or ".tilewright").expanduser().absolute()


def find_settings_file(home: Path, name: str) -> Path | None:
    """Return the file called `name` in the current folder, or else in the home, or None."""
    return next((path for path in (Path.cwd() / name, home / name) if path.exists()), None)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield temporary
        _fsync(temporary)
        temporary.replace(path)
        _fsync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def atomic_write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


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
    """Return 16 hex digits that identify `parts`, the same in every process and release."""
    import hashlib  # loads OpenSSL, which commands that only read do not need

    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def format_header(kind: str, version: int) -> dict[str, Any]:
    """Return the first keys of a stored JSON document, which give its format and version."""
    return {"format": f"tilewright-{kind}", "format_version": version}


def check_format_header(document: object, kind: str, version: int, origin: object) -> None:
    """Raise if a document is of another kind, or was written by a newer release."""
    if not isinstance(document, Mapping) or document.get("format") != f"tilewright-{kind}":
        raise TilewrightError(f"{origin} is not a Tilewright {kind} file.")
    found = document.get("format_version")
    if found not in range(1, version + 1):
        raise TilewrightError(
            f"{origin} has {kind} format {found}, and this release reads up to {version}. "
            "Upgrade Tilewright."
        )


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON document, checking that it is of this kind and no newer than `version`."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
    except OSError as error:
        raise TilewrightError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TilewrightError(f"{path} is not a Tilewright {kind} file: {error}.") from error
    check_format_header(document, kind, version, path)
    return document
