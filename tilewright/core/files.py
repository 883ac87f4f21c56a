"""Locates the home, and writes files that survive a kill and that state their format."""

import errno
import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tilewright.core.errors import DiskFullError, NewerFormatError, TilewrightError

_NO_SPACE = "No space left on device|Disk quota exceeded|database or disk is full"
_MIN_FREE_BYTES = 1 << 20
_MAX_WRITE_S = 86_400


def home_folder() -> Path:
    """Return `$TILEWRIGHT_HOME`, or else `.tilewright` in the current folder."""
    return Path(os.environ.get("TILEWRIGHT_HOME") or ".tilewright").expanduser().absolute()


def find_settings_file(home: Path, name: str) -> Path | None:
    """Return the file called `name` in the current folder, or else in the home, or None."""
    return next((path for path in (Path.cwd() / name, home / name) if path.exists()), None)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        _fsync(temporary)
        temporary.replace(path)
        _fsync(path.parent)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            temporary.unlink()


def remove_abandoned_parts(paths: Iterable[Path]) -> None:
    """Delete those of `paths` that are temporary files of an `atomic_write` that was killed."""
    for path in paths:
        if match := re.fullmatch(r"\..+\.([0-9]{1,9})\.part", path.name):
            with suppress(OSError):
                # The age decides when another process has since been given the writer's id.
                is_old = time.time() - path.stat().st_mtime > _MAX_WRITE_S
                if is_old or not is_running(int(match[1])):
                    path.unlink()


def is_running(pid: int) -> bool:
    """Return whether this host has a process with this id."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def disk_full_error(error: BaseException | None, path: Path) -> DiskFullError | None:
    """Return the error to raise if `error`, or one of its causes, comes from a full disk.

    `path` is what was being written, for errors that do not say. SQLite reports some failed writes
    only as an I/O error, so then the disk's free space decides.
    """
    while error:
        if isinstance(error, DiskFullError):
            return error
        is_io_error = re.search("disk I/O error|unable to open database file", str(error))
        if re.search(_NO_SPACE, str(error)) or (is_io_error and _is_full(path)):
            filename = getattr(error, "filename", None) or path
            return DiskFullError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(filename))
        error = error.__cause__
    return None


@contextmanager
def explain_os_errors(folder: Path) -> Iterator[None]:
    """Raise a full disk, a missing permission and the like as errors for the user.

    `folder` is named if the disk is full and the error names no file.
    """
    try:
        yield
    except (TilewrightError, BrokenPipeError):
        raise
    except Exception as error:
        if full := disk_full_error(error, folder):
            raise full from error
        if not isinstance(error, OSError):
            raise
        path = f"{error.filename}: " if error.filename else ""
        raise TilewrightError(f"{path}{error.strerror or error}.") from error


def _is_full(path: Path) -> bool:
    disk = os.statvfs(next(folder for folder in (path, *path.parents) if folder.exists()))
    return disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES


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
        if not (isinstance(found, int) and found > version):
            raise TilewrightError(f"{origin} is damaged: its format_version is {found!r}.")
        raise NewerFormatError(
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
