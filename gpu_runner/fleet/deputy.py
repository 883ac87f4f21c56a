"""The child process that does a worker's work.

Replacing it is how a worker stops timing at once, and how it sees software that has changed.
"""

import tempfile
from collections.abc import Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.plans import read_plan
from tilewright.core.targets import Target
from tilewright.gpu_runner.devices import require_devices
from tilewright.gpu_runner.fleet.intake import Follower
from tilewright.gpu_runner.fleet.terms import definitions
from tilewright.gpu_runner.journal import Row
from tilewright.gpu_runner.limits import Limits
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.supervision.processes import Child, ChildLost
from tilewright.gpu_runner.supervision.stations import START_TIMEOUT_S
from tilewright.gpu_runner.user_kernels.registry import host_families

_POLL_S = 0.25


class Deputy:
    def __init__(self, target: Target) -> None:
        self._child = Child(_serve, target)

    def survey(self) -> dict[str, Any]:
        """What this host has, as fields of a `Member`. Ask once, before any plan."""
        try:
            found: dict[str, Any] = self._child.receive(2 * START_TIMEOUT_S)
        except (ChildLost, TimeoutError) as error:
            return {"fault": f"It could not look at its devices: {error}."}
        return found

    def time(self, plan: str, limits: Limits) -> Generator[list[Row], None, None]:
        """The new rows, if any, several times a second. Raises ChildLost if the child dies."""
        with tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True) as name:
            source, output = Path(name, "plan.json"), Path(name, "results.jsonl")
            source.write_text(plan, encoding="utf-8")
            follower = Follower(output)
            self._child.send((source, output, limits))
            while not self._child.has_spoken(_POLL_S):
                yield follower.new_rows()
            yield follower.new_rows()
        if failure := self._child.receive(_POLL_S):
            raise TilewrightError(failure)

    def close(self) -> None:
        self._child.close()


def _serve(connection: Connection, target: Target) -> None:
    connection.send(_survey(target))
    while True:
        source, output, limits = connection.recv()
        try:
            run_plan(read_plan(source), output, limits)
            connection.send(None)
        except (TilewrightError, OSError) as error:
            connection.send(str(error))


def _survey(target: Target) -> dict[str, Any]:
    try:
        families = host_families()
        devices = require_devices(target, families)
        return {
            "devices": [device.name for device in devices],
            "arch": devices[0].arch,
            "cu_count": devices[0].cu_count,
            "versions": dict(devices[0].versions),
            "definitions": definitions(families, target),
            "fault": None,
        }
    except TilewrightError as error:
        return {"fault": str(error)}
