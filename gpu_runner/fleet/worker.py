"""A worker: says what its host has, and times the shards that suit it."""

import socket
import tempfile
import threading
import uuid
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.plans import read_plan
from tilewright.core.targets import Target
from tilewright.gpu_runner.devices import require_devices
from tilewright.gpu_runner.family_registry import host_families
from tilewright.gpu_runner.fleet.broker import Broker, BrokerError
from tilewright.gpu_runner.fleet.discovery import (
    WorkerRequirements,
    family_definitions,
    protocol_mismatch,
)
from tilewright.gpu_runner.fleet.protocol import (
    HEARTBEAT_S,
    PROTOCOL_VERSION,
    Reply,
    RunChannel,
    WorkerInfo,
    register_worker,
    unregister_worker,
)
from tilewright.gpu_runner.journal import JournalTail, Row
from tilewright.gpu_runner.processes.child import ChildDied, ChildProcess
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.supervision.device_process import START_TIMEOUT_S
from tilewright.gpu_runner.timeouts import Timeouts

# MERGED: The child process that does a worker's work.
# MERGED:
# MERGED: Replacing it is how a worker stops timing at once, and how it sees software that has changed.

_POLL_S = 0.25


class WorkerProcess:
    def __init__(self, target: Target) -> None:
        self._child = ChildProcess(_worker_main, target)

    def survey(self) -> dict[str, Any]:
        """What this host has, as fields of a `Member`. Ask once, before any plan."""
        try:
            found: dict[str, Any] = self._child.receive(2 * START_TIMEOUT_S)
        except (ChildDied, TimeoutError) as error:
            return {"fault": f"It could not look at its devices: {error}."}
        return found

    def time(self, plan: str, limits: Timeouts) -> Generator[list[Row], None, None]:
        """The new rows, if any, several times a second. Raises ChildLost if the child dies."""
        with tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True) as name:
            source, output = Path(name, "plan.json"), Path(name, "results.jsonl")
            source.write_text(plan, encoding="utf-8")
            follower = JournalTail(output)
            self._child.send((source, output, limits))
            while not self._child.poll(_POLL_S):
                yield follower.new_rows()
            yield follower.new_rows()
        if failure := self._child.receive(_POLL_S):
            raise TilewrightError(failure)

    def close(self) -> None:
        self._child.close()


def _worker_main(connection: Connection, target: Target) -> None:
    connection.send(_probe_host(target))
    while True:
        source, output, limits = connection.recv()
        try:
            run_plan(read_plan(source), output, limits)
            connection.send(None)
        except (TilewrightError, OSError) as error:
            connection.send(str(error))


def _probe_host(target: Target) -> dict[str, Any]:
    try:
        families = host_families()
        devices = require_devices(target, families)
        return {
            "devices": [device.name for device in devices],
            "arch": devices[0].arch,
            "cu_count": devices[0].cu_count,
            "versions": dict(devices[0].versions),
            "definitions": family_definitions(families, target),
            "fault": None,
        }
    except TilewrightError as error:
        return {"fault": str(error)}


class Worker:
    """Its two tasks are `survey` and `time`. One runs at a time, on all of the host's devices."""

    def __init__(self, broker: Broker, target: Target) -> None:
        self._broker, self._target = broker, target
        # Two containers can have the same host name and process id.
        self.member = WorkerInfo(f"{socket.gethostname()}-{uuid.uuid4().hex[:6]}", target.name)
        self._deputy: WorkerProcess | None = None
        self._failures: dict[str, str] = {}  # of the last plan that failed here, by its channel
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def join(self) -> None:
        register_worker(self._broker, self.member)
        self._heart.start()

    def close(self) -> None:
        self._dismiss()
        self._stopping.set()
        if self._heart.is_alive():
            self._heart.join()
            with suppress(BrokerError):
                unregister_worker(self._broker, self.member.name)

    def survey(self) -> None:
        self._dismiss()
        self._deputy = WorkerProcess(self._target)
        self._state(**self._deputy.survey(), surveys=self.member.surveys + 1)

    def time(self, order: Mapping[str, Any]) -> None:
        channel = RunChannel(self._broker, order["channel"])
        reply = Reply(order["shard"], self.member.name)
        try:
            if not channel.is_open():
                return
            self._state(shard=reply.shard)
            if refusal := self._refusal(order) or self._work(order, channel, reply):
                log.info(f"Refused a shard. {refusal}")
            channel.send(replace(reply, last=True, refusal=refusal))
        except BrokerError as error:
            log.info(f"Dropped a shard. {error}")
            self._dismiss()
        finally:
            self._state(shard=None)

    def _refusal(self, order: Mapping[str, Any]) -> str | None:
        if order["protocol"] != PROTOCOL_VERSION:
            return protocol_mismatch(PROTOCOL_VERSION, order["protocol"])
        if failure := self._failures.get(order["channel"]):
            return failure
        if self._deputy is None:
            self.survey()
        return WorkerRequirements.from_json(order["terms"]).why_unsuitable(self.member)

    def _work(self, order: Mapping[str, Any], channel: RunChannel, reply: Reply) -> str | None:
        """Why this host can do no more of the plan, if it cannot."""
        assert self._deputy
        terms = WorkerRequirements.from_json(order["terms"])
        limits = Timeouts(float(order["timeout_s"]), float(order["build_timeout_s"]))
        try:
            with closing(self._deputy.time(order["plan"], limits)) as batches:
                for rows in batches:
                    if not channel.is_open():
                        log.info("Dropped a shard, since its run has ended.")
                        self._dismiss()
                        break
                    if rows:
                        terms.check(rows)
                        channel.send(replace(reply, rows=rows))
        except BrokerError:
            raise
        except (ChildDied, ConnectionError) as error:
            log.info(f"Dropped a shard: {error}.")
            self._dismiss()
        except (TilewrightError, OSError) as error:
            self._failures = {channel.name: str(error)}
            self._dismiss()
        return self._failures.get(channel.name)

    def _dismiss(self) -> None:
        if self._deputy:
            self._deputy.close()
            self._deputy = None

    def _state(self, **changes: Any) -> None:
        self.member = replace(self.member, **changes)
        if self._heart.is_alive():
            self._announce()

    def _beat(self) -> None:
        while not self._stopping.wait(HEARTBEAT_S):
            self._announce()

    def _announce(self) -> None:
        with suppress(BrokerError):  # the next beat tries again
            register_worker(self._broker, self.member)
