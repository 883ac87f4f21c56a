"""One lock for each device of the host, shared by all its users and homes."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tilewright.core.errors import TilewrightError


def lock_path(identity: str) -> Path:
    # Not $TMPDIR, which differs from user to user and from job to job.
    folder = Path(os.environ.get("TILEWRIGHT_LOCKS") or "/tmp")
    return folder / f"tilewright-{re.sub(r'[^0-9a-z]+', '-', identity.lower())}.lock"


@contextmanager
def device_lock(identity: str, pause: Callable[[], None]) -> Iterator[None]:
    """Hold the device. While another process has it, `pause` is called between attempts."""
    path = lock_path(identity)
    try:
        descriptor = _open(path)
    except OSError as error:
        raise TilewrightError(
            f"Cannot lock the device: {path}: {error.strerror}. "
            "Set TILEWRIGHT_LOCKS to a folder that all of this host's users can write to."
        ) from error
    try:
        while not _try_lock(descriptor):
            pause()
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    """Only for reading, which is all that flock needs, and all that another user's file allows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.fchmod(descriptor, 0o644)  # whatever the umask
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
