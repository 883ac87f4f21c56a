"""The decorator's cache: for each device model and kernel, a journal and a table of call counts.

Many processes share it. None of these functions lets a damaged or read-only cache stop a launch.
"""

import csv
import fcntl
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tilewright.core.files import atomic_write, file_lock, stable_hash
from tilewright.core.targets import Target
from tilewright.policy.policy_file import KernelIdentity
from tilewright.tuning import settings

MAX_COUNTED_PROBLEMS = 10_000

_LOCKS_PER_KERNEL = 64
_MAX_WAIT_S, _POLL_S = 300.0, 0.01


def cache_folder() -> Path:
    """Return `$TILEWRIGHT_CACHE/autotune`, or else a folder in Triton's own cache."""
    if folder := settings.path_setting(settings.CACHE):
        return folder / "autotune"
    from triton import knobs

    return Path(knobs.cache.dir).absolute() / "tilewright"


def journal_path(kernel: KernelIdentity, target: Target) -> Path:
    return cache_folder() / target.name / f"{kernel.name[-200:]}.jsonl"


def function_journal(kernel: KernelIdentity, target: Target) -> Path:
    """Return the journal of `tilewright.tune`, which lies beside the decorator's."""
    return journal_path(kernel, target).with_suffix(".function.jsonl")


def read_rows(path: Path, offset: int = 0) -> tuple[list[dict[str, Any]], int]:
    """Return the JSON objects on the whole lines after `offset`, and where those lines end."""
    try:
        with path.open("rb") as file:
            start = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
            data = file.read()
    except OSError:
        return [], offset
    data, rows = data[: data.rfind(b"\n") + 1], []
    for line in data.splitlines():
        with suppress(ValueError, RecursionError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)], start + len(data)


def append_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> bool:
    """Append rows as JSON Lines, and return whether that worked. If not, warn once."""
    data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            is_cut_short = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + data if is_cut_short else data)
    except OSError as error:
        settings.warn_once(
            "cache",
            f"Tilewright cannot write {path}: {error.strerror}. The next process will tune again. "
            f"Set {settings.CACHE} to a folder that it can write.",
        )
        return False
    return True


@contextmanager
def tuning_lock(journal: Path, topic: object) -> Iterator[None]:
    """Wait while another process tunes `topic`, but not for ever: it may have been suspended."""
    number = int(stable_hash(topic), 16) % _LOCKS_PER_KERNEL
    path, deadline = _lock_path(journal, str(number)), time.monotonic() + _MAX_WAIT_S
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a"))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # A child that another thread forks meanwhile would keep the file open.
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
                    break
                time.sleep(_POLL_S)
        yield


def add_call_counts(journal: Path, counts: Mapping[str, int]) -> None:
    """Add to the counts of calls by problem key, in a table that is a suite as it stands."""
    path = journal.with_suffix(".calls.csv")
    with suppress(OSError), file_lock(_lock_path(journal, "calls")):
        totals = Counter(counts)
        with suppress(OSError, csv.Error), path.open(encoding="utf-8", errors="replace") as file:
            for row in csv.reader(file):
                if len(row) == 2 and row[1].isdecimal():
                    totals[row[0]] += int(row[1][:18])
        with atomic_write(path) as part, part.open("w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows(
                [("problem", "count"), *totals.most_common(MAX_COUNTED_PROBLEMS)]
            )


def _lock_path(journal: Path, name: str) -> Path:
    return journal.parent / ".locks" / f"{journal.stem}.{name}"
