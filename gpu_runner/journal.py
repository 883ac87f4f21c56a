"""The runner's output: a JSON Lines file in the native table's columns, with one row per instance.

Rows are appended as they come, from this host's devices or from a remote runner's journal.
"""

import fcntl
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.files import check_format_header, format_header
from tilewright.core.instances import Config, Instance
from tilewright.core.log import Progress
from tilewright.core.plans import Plan
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.timing import Outcome

_HEADER = format_header("results", RESULTS_VERSION)
_LINE_PREFIX = json.dumps(_HEADER)[:-1].encode()
_SYNC_INTERVAL_S = 10.0  # writes survive a kill; the sync guards only against a power cut

Row = dict[str, Any]


def journal_row(plan: Plan, device: DeviceInfo, instance: Instance, outcome: Outcome) -> Row:
    timed = bool(outcome.samples_us)
    counts = {"programs": outcome.programs, "flops": outcome.flops, "bytes": outcome.bytes}
    return {
        **_HEADER,
        "date": str(plan.date),
        "target": plan.target.name,
        "arch": device.arch,
        "cu_count": device.cu_count,
        "device": device.name,
        "host": socket.gethostname(),
        "driver": device.driver,
        "compiler": device.compiler if instance.family in BUILT_IN_FAMILIES else None,
        "version": device.versions.get(instance.family),
        "measured_at": outcome.measured_at.isoformat(timespec="milliseconds"),
        **instance.to_json(),
        "status": outcome.status,
        "error": outcome.reason,
        "time_us": round(outcome.time_us, 3) if timed else None,
        "samples_us": [round(sample, 3) for sample in outcome.samples_us] if timed else None,
        "method": outcome.method if timed else None,
        "disturbed": outcome.disturbed,
        "rel_error": None if outcome.rel_error is None else float(f"{outcome.rel_error:.2e}"),
        "occupancy": outcome.occupancy,
        **{name: count for name, count in counts.items() if count is not None},
        "notes": plan.notes.get(instance.problem.key),
        **({"branch": plan.branch} if plan.branch else {}),
    }


class Journal:
    """An open, locked journal. Get one from `open_journal`."""

    def __init__(self, file: FileIO, plan: Plan, versions: Mapping[str, str]) -> None:
        self._file, self._synced_at = file, time.monotonic()
        self._keys: set[tuple[str, str, str]] = set()
        last_good_row = None
        run = str(plan.date), plan.target.name, plan.branch
        for row, key in _recover_rows(file):
            if (row["date"], row["target"], row.get("branch")) == run and (
                not versions or row["version"] == versions.get(row["family"])
            ):
                # A repeat, or a suspect's second timing, differs from the first only by its note.
                if row.get("notes") == plan.notes.get(row["problem"]):
                    self._keys.add(key)
                last_good_row = row if row["status"] == Status.OK else last_good_row
        self.last_good_instance = Instance.from_json(last_good_row) if last_good_row else None

    def contains(self, instance: Instance) -> bool:
        """Return whether the file had the instance, for this date and version, when opened."""
        return instance.key in self._keys

    def append_rows(self, rows: Iterable[Row]) -> None:
        """Append the rows. If the disk fills, keep the whole lines that fitted, and raise."""
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
        size, written = self._file.seek(0, os.SEEK_END), 0
        try:
            while written < len(data):
                written += self._file.write(data[written:])
            if time.monotonic() - self._synced_at > _SYNC_INTERVAL_S:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(size + data.rfind(b"\n", 0, written) + 1)
            raise TilewrightError(
                f"Cannot write {self._file.name}: {error.strerror}. What it holds is safe. "
                "Make room; the same command then times the rest."
            ) from error


@contextmanager
def open_journal(path: Path, plan: Plan, versions: Mapping[str, str]) -> Iterator[Journal]:
    """Open and lock a journal. Only rows of `versions` count as done, or all if it is empty."""
    if path.exists() and not path.is_file():
        raise TilewrightError(f"{path} is not a plain file, which a rerun must read. Name one.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileIO(path, "a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TilewrightError(
                f"Another runner is writing {path}. Wait for it, or name another output."
            ) from None
        yield Journal(file, plan, versions)
        os.fsync(file.fileno())


def _instance_key(row: Row) -> tuple[str, str, str]:
    return row["problem"], row["family"], Config.of(row["config"]).key


def _recover_rows(file: FileIO) -> list[tuple[Row, tuple[str, str, str]]]:
    """Return the existing rows with their keys, and remove a last line that a kill cut short."""
    file.seek(0)
    *lines, tail = file.readall().split(b"\n")
    rows = []
    try:
        for line in lines:
            row = json.loads(line)
            check_format_header(row, "results", RESULTS_VERSION, file.name)
            if not row.keys() >= {"date", "target", "version", "status"}:
                raise ValueError
            rows.append((row, _instance_key(row)))
        if not _LINE_PREFIX.startswith(tail[: len(_LINE_PREFIX)]):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise TilewrightError(
            f"{file.name}, line {len(rows) + 1}, is not the runner's output. Name another file."
        ) from None
    file.truncate(file.tell() - len(tail))
    return rows


class ResultCollector:
    """Appends rows that another process timed to a journal, each instance once."""

    def __init__(self, journal: Journal, missing: list[Instance], progress: Progress) -> None:
        self._journal, self._progress = journal, progress
        self.missing = {instance.key: instance for instance in missing}
        self.statuses: Counter[str] = Counter()

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Append the rows that are still missing. A worker presumed lost may send duplicates."""
        if new := [row for row in rows if self.missing.pop(_instance_key(row), None)]:
            self._journal.append_rows(new)
            self.statuses.update(row["status"] for row in new)
            self._progress.advance(len(new))


@contextmanager
def open_collector(
    path: Path, plan: Plan, versions: Mapping[str, str]
) -> Iterator[ResultCollector]:
    with open_journal(path, plan, versions) as journal:
        missing = [instance for instance in plan.instances if not journal.contains(instance)]
        with Progress(f"Timing on {plan.target.name}", len(missing)) as progress:
            yield ResultCollector(journal, missing, progress)


class JournalTail:
    """Reads the journal of another process while it grows."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_rows(self) -> list[Row]:
        """Return the complete rows that were written since the last call."""
        try:
            with self._path.open("rb") as file:  # NFS shows new data only to a new open
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return []
        complete = data[: data.rfind(b"\n") + 1]
        self._offset += len(complete)
        return [json.loads(line) for line in complete.splitlines()]
