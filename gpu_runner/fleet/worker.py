"""A fleet worker: publishes its host's devices and software, and times the shards sent to it."""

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
from tilewright.gpu_runner.fleet import discovery, protocol
from tilewright.gpu_runner.fleet.broker import Broker, BrokerError
from tilewright.gpu_runner.fleet.protocol import Reply, RunChannel, WorkerInfo
from tilewright.gpu_runner.journal import JournalTail, Row
from tilewright.gpu_runner.processes.child import ChildDied, ChildProcess
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.supervision.device_process import START_TIMEOUT_S
from tilewright.gpu_runner.timeouts import Timeouts

_POLL_S = 0.25


class Worker:
    """Runs the tasks `probe` and `time_shard`, one at a time, on all of the host's devices."""

    def __init__(self, broker: Broker, target: Target) -> None:
        self._broker, self._target = broker, target
        # The suffix is random because two containers can have the same host name and process id.
        self.info = WorkerInfo(f"{socket.gethostname()}-{uuid.uuid4().hex[:6]}", target.name)
        self._process: WorkerProcess | None = None
        self._failures: dict[str, str] = {}  # why the last run that failed here did, by channel
        self._stopping = threading.Event()
        self._heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)

    def register(self) -> None:
        """Make the worker visible to coordinators until `close`."""
        protocol.register_worker(self._broker, self.info)
        self._heartbeat.start()

    def close(self) -> None:
        self._stop_process()
        self._stopping.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()
            with suppress(BrokerError):
                protocol.unregister_worker(self._broker, self.info.name)

    def probe(self) -> None:
        """Start a new child process, and publish the devices and versions that it finds."""
        self._stop_process()
        self._process = WorkerProcess(self._target)
        self._update_info(**self._process.probe_host(), surveys=self.info.surveys + 1)

    def time_shard(self, request: Mapping[str, Any]) -> None:
        """Time the shard in a coordinator's request, or reply with the reason for refusing it."""
        channel = RunChannel(self._broker, request["channel"])
        reply = Reply(request["shard"], self.info.name)
        try:
            if not channel.is_open():
                return
            self._update_info(shard=reply.shard)
            if reason := self._why_unsuitable(request) or self._run(request, channel, reply):
                log.info(f"Refused a shard. {reason}")
            channel.send(replace(reply, last=True, refusal=reason))
        except BrokerError as error:
            log.info(f"Dropped a shard. {error}")
            self._stop_process()
        finally:
            self._update_info(shard=None)

    def _why_unsuitable(self, request: Mapping[str, Any]) -> str | None:
        if request["protocol"] != protocol.PROTOCOL_VERSION:
            return discovery.protocol_mismatch(protocol.PROTOCOL_VERSION, request["protocol"])
        if failure := self._failures.get(request["channel"]):
            return failure
        if self._process is None:
            self.probe()
        return discovery.WorkerRequirements.from_json(request["terms"]).why_unsuitable(self.info)

    def _run(self, request: Mapping[str, Any], channel: RunChannel, reply: Reply) -> str | None:
        """Time a shard and send its rows. Return why this host must leave the run, or None."""
        assert self._process
        requirements = discovery.WorkerRequirements.from_json(request["terms"])
        timeouts = Timeouts(float(request["timeout_s"]), float(request["build_timeout_s"]))
        try:
            with closing(self._process.time_plan(request["plan"], timeouts)) as batches:
                for rows in batches:
                    if not channel.is_open():
                        log.info("Dropped a shard, since its run has ended.")
                        self._stop_process()
                        break
                    if rows:
                        requirements.check_rows(rows)
                        channel.send(replace(reply, rows=rows))
        except BrokerError:
            raise
        except (ChildDied, ConnectionError) as error:
            log.info(f"Dropped a shard: {error}.")
            self._stop_process()
        except (TilewrightError, OSError) as error:
            self._failures = {channel.name: str(error)}
            self._stop_process()
        return self._failures.get(channel.name)

    def _stop_process(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _update_info(self, **changes: Any) -> None:
        self.info = replace(self.info, **changes)
        if self._heartbeat.is_alive():
            self._publish_info()

    def _send_heartbeats(self) -> None:
        while not self._stopping.wait(protocol.HEARTBEAT_S):
            self._publish_info()

    def _publish_info(self) -> None:
        with suppress(BrokerError):  # the next heartbeat tries again
            protocol.register_worker(self._broker, self.info)


class WorkerProcess:
    """The child process in which a worker runs plans.

    The worker replaces it in order to stop timing at once, or to load software that has changed.
    """

    def __init__(self, target: Target) -> None:
        self._child = ChildProcess(_worker_main, target)

    def probe_host(self) -> dict[str, Any]:
        """Return the host's devices and software as fields of `WorkerInfo`. Call it once, first."""
        try:
            return dict(self._child.receive(2 * START_TIMEOUT_S))
        except (ChildDied, TimeoutError) as error:
            return {"fault": f"It could not probe its devices: {error}."}

    def time_plan(self, plan_text: str, timeouts: Timeouts) -> Generator[list[Row], None, None]:
        """Yield the new rows, if any, several times a second. Raise ChildDied if the child dies."""
        with tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True) as name:
            plan_path, output = Path(name, "plan.json"), Path(name, "results.jsonl")
            plan_path.write_text(plan_text, encoding="utf-8")
            tail = JournalTail(output)
            self._child.send((plan_path, output, timeouts))
            while not self._child.poll(_POLL_S):
                yield tail.new_rows()
            yield tail.new_rows()
        if failure := self._child.receive(_POLL_S):
            raise TilewrightError(failure)

    def close(self) -> None:
        self._child.close()


def _worker_main(connection: Connection, target: Target) -> None:
    """Run in the child: send the probe's result, then an error message or None for each plan."""
    connection.send(_probe_host(target))
    while True:
        plan_path, output, timeouts = connection.recv()
        try:
            run_plan(read_plan(plan_path), output, timeouts)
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
            "definitions": discovery.family_definitions(families, target),
            "fault": None,
        }
    except TilewrightError as error:
        return {"fault": str(error)}
