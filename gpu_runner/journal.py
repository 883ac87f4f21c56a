"""The runner's output: JSON Lines in the native table's columns, appended as results come."""

import fcntl
import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gpu_runner.backends.base import Device
from gpu_runner.timing import Outcome
from workloads.errors import TilewrightError
from workloads.files import check_stamp, stamp
from workloads.instances import Config, Instance
from workloads.outcomes import RESULTS_VERSION
from workloads.plans import Plan

_STAMP = stamp("results", RESULTS_VERSION)
_OPENING = json.dumps(_STAMP)[:-1].encode()


class Journal:
    def __init__(self, file: BinaryIO, plan: Plan, device: Device) -> None:
        self._file, self._device, self._notes = file, device, plan.notes
        self._shared = {
            **_STAMP,
            "date": str(plan.date),
            "target": plan.target.name,
            "arch": device.arch,
            "cu_count": device.cu_count,
            "device": device.name,
            "host": socket.gethostname(),
            "driver": device.driver,
        }
        self._held = {
            (row["problem"], row["family"], Config.of(row["config"]).key)
            for row in _recover(file)
            if (row["date"], row["target"]) == (str(plan.date), plan.target.name)
            and row["version"] == device.versions.get(row["family"])
        }

    def holds(self, instance: Instance) -> bool:
        """Whether the file had this instance, for this date and version, when it was opened."""
        return instance.key in self._held

    def append(self, outcomes: Mapping[Instance, Outcome]) -> None:
        lines = (json.dumps(self._row(*pair)) + "\n" for pair in outcomes.items())
        self._file.write("".join(lines).encode())
        self._file.flush()
        os.fsync(self._file.fileno())

    def _row(self, instance: Instance, outcome: Outcome) -> dict[str, Any]:
        timed = bool(outcome.samples_us)
        return {
            **self._shared,
            "compiler": self._device.compiler,
            "version": self._device.versions.get(instance.family),
            "measured_at": outcome.measured_at.isoformat(timespec="milliseconds"),
            **instance.to_json(),
            "status": outcome.status,
            "error": outcome.reason,
            "time_us": round(outcome.time_us, 3) if timed else None,
            "samples_us": [round(sample, 3) for sample in outcome.samples_us] if timed else None,
            "method": "cold" if timed else None,
            "rel_error": None if outcome.rel_error is None else float(f"{outcome.rel_error:.2e}"),
            "occupancy": outcome.occupancy,
            "notes": self._notes.get(instance.problem.key),
        }


@contextmanager
def open_journal(path: Path, plan: Plan, device: Device) -> Iterator[Journal]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TilewrightError(
                f"Another runner is writing {path}. Wait for it, or name another output."
            ) from None
        yield Journal(file, plan, device)


def _recover(file: BinaryIO) -> list[dict[str, Any]]:
    """The rows already written. A last line that a kill cut short is removed."""
    file.seek(0)
    *lines, tail = file.read().split(b"\n")
    rows = []
    try:
        for line in lines:
            rows.append(json.loads(line))
            check_stamp(rows[-1], "results", RESULTS_VERSION, file.name)
        if not _OPENING.startswith(tail[: len(_OPENING)]):
            raise ValueError
    except ValueError:
        raise TilewrightError(
            f"{file.name}, line {len(rows) + 1}, is not the runner's output. Name another file."
        ) from None
    file.truncate(file.tell() - len(tail))
    return rows
