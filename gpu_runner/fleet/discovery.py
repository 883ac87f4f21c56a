"""Finds the workers that can time a target, and chooses the versions that a run times."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from tilewright.core.built_in_families import families_for
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.targets import Target
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.fleet import protocol
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.protocol import PROTOCOL_VERSION, WorkerInfo, list_workers
from tilewright.gpu_runner.journal import Row
from tilewright.gpu_runner.kernels import family_versions
from tilewright.gpu_runner.supervision.device_process import START_TIMEOUT_S

_POLL_S = 0.1
_WORKER_START_S = 3.0  # the wait for a worker that was started together with the run


@dataclass(frozen=True)
class WorkerRequirements:
    """The device and software that a worker needs in order to take part in a run.

    The coordinator and the worker both check them. The fields are part of the wire format.
    """

    target: Target
    definitions: Mapping[str, str]  # from `family_definitions`
    versions: Mapping[str, str] = field(default_factory=dict)  # from `fleet_versions`, once known

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(Target(**record["target"]), record["definitions"], record["versions"])

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "target": self.target.to_json()}

    def why_unsuitable(self, worker: WorkerInfo) -> str | None:
        """Return the first requirement that `worker` fails, as a message, or None."""
        if worker.protocol != PROTOCOL_VERSION:
            return protocol_mismatch(worker.protocol, PROTOCOL_VERSION)
        if worker.fault:
            return worker.fault
        if (worker.arch, worker.cu_count) != (self.target.arch, self.target.cu_count):
            return (
                f"Its device has arch {worker.arch} and cu_count {worker.cu_count}, where "
                f"[targets.{self.target.name}] has {self.target.arch} and {self.target.cu_count}."
            )
        if not any(
            self.target.admits(name, worker.arch, worker.cu_count) for name in worker.devices
        ):
            return f"It has {worker.device_summary}, which is another model than {self.target}."
        if names := sorted(dict(self.definitions.items() - worker.definitions.items())):
            return (
                f"It lacks the coordinator's version of {', '.join(names)}. "
                "Give both the same Tilewright, and the same families."
            )
        reasons = (self._version_mismatch(n, worker.versions.get(n)) for n in self.versions)
        return next(filter(None, reasons), None)

    def check_rows(self, rows: Iterable[Row]) -> None:
        """Raise if a row has another version: software can be rebuilt after the worker's probe."""
        for row in rows:
            if reason := self._version_mismatch(row["family"], row["version"]):
                raise TilewrightError(reason)

    def _version_mismatch(self, family: str, version: str | None) -> str | None:
        if (required := self.versions.get(family)) == version:
            return None
        return f"It has {family} at version {version}, and the run times {required}."


def protocol_mismatch(worker_version: object, coordinator_version: object) -> str:
    return (
        f"It speaks protocol version {worker_version}, and the coordinator {coordinator_version}. "
        "Give both the same Tilewright."
    )


def family_definitions(families: FamilyRegistry, target: Target) -> dict[str, str]:
    """Return a hash of each family's axes and source. Unlike a version, it needs no device."""
    backend = str(target.backend)
    language = "llvm" if backend == "cpu" else "triton"
    sources = family_versions(backend, language, compiler="", arch=target.arch)
    built_in = {
        family.name: stable_hash(family.axes, sources.get(family.name))
        for family in families_for(target)
    }
    return built_in | families.fingerprints(backend)


def fleet_versions(broker: Broker, requirements: WorkerRequirements) -> dict[str, str]:
    """Probe the target's workers, and return the versions that most of their devices have."""
    target, deadline = requirements.target, time.monotonic() + _WORKER_START_S
    while not (workers := list_workers(broker, target)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    workers = _reprobe_idle_workers(broker, target, workers)
    if not (versions := majority_versions(requirements, workers)):
        reasons = {worker.name: requirements.why_unsuitable(worker) for worker in workers}
        raise no_worker_error(broker, target.name, reasons)
    return versions


def majority_versions(
    requirements: WorkerRequirements, workers: Sequence[WorkerInfo]
) -> dict[str, str]:
    """Return the set of versions that the most devices have, among the suitable workers."""
    device_counts: Counter[tuple[tuple[str, str], ...]] = Counter()
    for worker in workers:
        if not requirements.why_unsuitable(worker):
            shared = ((n, v) for n, v in worker.versions.items() if n in requirements.definitions)
            device_counts[tuple(sorted(shared))] += len(worker.devices)
    # A tie must fall the same way each time, or a rerun would time the day again.
    return dict(max(device_counts, key=lambda key: (device_counts[key], key), default=()))


def no_worker_error(
    broker: Broker, target: str, reasons: Mapping[str, str | None]
) -> TilewrightError:
    """Return the error for a target with no usable worker. `reasons` is keyed by worker name."""
    if not reasons:
        return TilewrightError(
            f"No worker for {target} is connected to {broker}. Start one on each of its "
            f"hosts: tilewright worker --target {target}"
        )
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    return TilewrightError(f"No worker can time {target}:{lines}")


def _reprobe_idle_workers(
    broker: Broker, target: Target, workers: list[WorkerInfo]
) -> list[WorkerInfo]:
    """Have the idle workers probe their hosts again, and return all workers' new records.

    A worker lives for weeks, while a library may be rebuilt every night. A busy worker is not
    asked, since it probed its host when its current run began.
    """
    probe_counts = {
        worker.name: worker.surveys
        for worker in workers
        if worker.protocol == PROTOCOL_VERSION and not worker.shard
    }
    with closing(protocol.TaskSender(broker)) as sender:
        for name in probe_counts:
            sender.send(protocol.worker_queue(name), protocol.PROBE_TASK)
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline and any(
        probe_counts.get(worker.name) == worker.surveys and not worker.shard for worker in workers
    ):
        time.sleep(_POLL_S)
        workers = list_workers(broker, target)
    return workers
