"""The runner's output: JSON Lines in the native table's columns, appended as results come."""

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.families import FAMILIES
from tilewright.core.files import check_stamp, stamp
from tilewright.core.instances import Config, Instance
from tilewright.core.plans import Plan
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.gpu_runner.backends.base import Device
from tilewright.gpu_runner.timing import Outcome

_STAMP = stamp("results", RESULTS_VERSION)
_OPENING = json.dumps(_STAMP)[:-1].encode()
_SYNC_INTERVAL_S = 10.0  # a write outlives its process; only a power cut needs the sync

Row = dict[str, Any]


def row_of(plan: Plan, device: Device, instance: Instance, outcome: Outcome) -> Row:
    timed = bool(outcome.samples_us)
    return {
        **_STAMP,
        "date": str(plan.date),
        "target": plan.target.name,
        "arch": device.arch,
        "cu_count": device.cu_count,
        "device": device.name,
        "host": socket.gethostname(),
        "driver": device.driver,
        "compiler": device.compiler if instance.family in FAMILIES else None,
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
        "notes": plan.notes.get(instance.problem.key),
    }


class Journal:
    def __init__(self, file: FileIO, plan: Plan, versions: Mapping[str, str]) -> None:
        self._file, self._synced = file, time.monotonic()
        self._held: set[tuple[str, str, str]] = set()
        proven = None
        for row, key in _recover(file):
            if (row["date"], row["target"]) == (str(plan.date), plan.target.name) and (
                not versions or row["version"] == versions.get(row["family"])
            ):
                self._held.add(key)
                proven = row if row["status"] == Status.OK else proven
        self.proven = Instance.from_json(proven) if proven else None  # the latest that worked

    def holds(self, instance: Instance) -> bool:
        """Whether the file had this instance, for this date and version, when it was opened."""
        return instance.key in self._held

    def append_rows(self, rows: Iterable[Row]) -> None:
        """If the disk fills, the file keeps the whole lines that fitted."""
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
        size, written = self._file.seek(0, os.SEEK_END), 0
        try:
            while written < len(data):
                written += self._file.write(data[written:])
            if time.monotonic() - self._synced > _SYNC_INTERVAL_S:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(size + data.rfind(b"\n", 0, written) + 1)
            raise TilewrightError(
                f"Cannot write {self._file.name}: {error.strerror}. What it holds is safe. "
                "Make room; the same command then times the rest."
            ) from error


@contextmanager
def open_journal(path: Path, plan: Plan, versions: Mapping[str, str]) -> Iterator[Journal]:
    """Only rows of `versions` count as done, or any if that is empty."""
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


def _recover(file: FileIO) -> list[tuple[Row, tuple[str, str, str]]]:
    """The rows already written, with their keys. A last line that a kill cut short is removed."""
    file.seek(0)
    *lines, tail = file.readall().split(b"\n")
    rows = []
    try:
        for line in lines:
            row = json.loads(line)
            check_stamp(row, "results", RESULTS_VERSION, file.name)
            if not row.keys() >= {"date", "target", "version", "status"}:
                raise ValueError
            rows.append((row, (row["problem"], row["family"], Config.of(row["config"]).key)))
        if not _OPENING.startswith(tail[: len(_OPENING)]):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise TilewrightError(
            f"{file.name}, line {len(rows) + 1}, is not the runner's output. Name another file."
        ) from None
    file.truncate(file.tell() - len(tail))
    return rows
