"""Finds the workers that can time a target, and settles which versions a run times."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Self

from tilewright.core.built_in_families import families_for
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.targets import Target
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.protocol import (
    PROBE_TASK,
    PROTOCOL_VERSION,
    TaskSender,
    WorkerInfo,
    list_workers,
    worker_queue,
)
from tilewright.gpu_runner.journal import Row
from tilewright.gpu_runner.kernels import family_versions
from tilewright.gpu_runner.supervision.device_process import START_TIMEOUT_S

# MERGED: What a worker must have for its timings to belong in a run. Both sides check it.


@dataclass(frozen=True)
class WorkerRequirements:
    target: Target
    definitions: Mapping[str, str]
    versions: Mapping[str, str] = field(default_factory=dict)  # empty until they are settled

    def why_unsuitable(self, member: WorkerInfo) -> str | None:
        if member.protocol != PROTOCOL_VERSION:
            return protocol_mismatch(member.protocol, PROTOCOL_VERSION)
        if member.fault:
            return member.fault
        if (member.arch, member.cu_count) != (self.target.arch, self.target.cu_count):
            return (
                f"Its device has arch {member.arch} and cu_count {member.cu_count}, where "
                f"[targets.{self.target.name}] has {self.target.arch} and {self.target.cu_count}."
            )
        if names := sorted(dict(self.definitions.items() - member.definitions.items())):
            return (
                f"It lacks the coordinator's version of {', '.join(names)}. "
                "Give both the same Tilewright, and the same families."
            )
        others = (self._other_version(name, member.versions.get(name)) for name in self.versions)
        return next(filter(None, others), None)

    def check(self, rows: Iterable[Row]) -> None:
        """A library may be rebuilt, or a package upgraded, after the worker last looked."""
        for row in rows:
            if objection := self._other_version(row["family"], row["version"]):
                raise TilewrightError(objection)

    def _other_version(self, family: str, found: str | None) -> str | None:
        if (wanted := self.versions.get(family)) == found:
            return None
        return f"It has {family} at version {found}, and the run times {wanted}."

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(Target(**entry["target"]), entry["definitions"], entry["versions"])


def protocol_mismatch(workers: object, coordinators: object) -> str:
    return (
        f"It speaks protocol version {workers}, and the coordinator {coordinators}. "
        "Give both the same Tilewright."
    )


def family_definitions(families: FamilyRegistry, target: Target) -> dict[str, str]:
    """A hash of each family's axes and source. Unlike its version, this needs no device."""
    backend = str(target.backend)
    sources = family_versions(backend, "llvm" if backend == "cpu" else "triton", compiler="")
    built_in = {
        one.name: stable_hash(one.axes, sources.get(one.name)) for one in families_for(target)
    }
    return built_in | families.fingerprints(backend)


_POLL_S = 0.1
_WORKER_START_S = 3.0  # for a worker that was started together with the run


def fleet_versions(broker: Broker, terms: WorkerRequirements) -> dict[str, str]:
    """The versions that most of the target's devices have now."""
    target = terms.target
    patience = time.monotonic() + _WORKER_START_S
    while not (present := list_workers(broker, target.name)) and time.monotonic() < patience:
        time.sleep(_POLL_S)
    present = _reprobe_idle_workers(broker, target, present)
    if not (versions := majority_versions(terms, present)):
        raise no_worker_error(
            broker, target.name, {one.name: terms.why_unsuitable(one) for one in present}
        )
    return versions


def majority_versions(terms: WorkerRequirements, present: Sequence[WorkerInfo]) -> dict[str, str]:
    devices: Counter[tuple[tuple[str, str], ...]] = Counter()
    for member in present:
        if not terms.why_unsuitable(member):
            shared = sorted((n, v) for n, v in member.versions.items() if n in terms.definitions)
            devices[tuple(shared)] += len(member.devices)
    # A tie must fall the same way each time, or a rerun would time the day again.
    return dict(max(devices, key=lambda versions: (devices[versions], versions), default=()))


def no_worker_error(
    broker: Broker, target: str, reasons: Mapping[str, str | None]
) -> TilewrightError:
    if not reasons:
        return TilewrightError(
            f"No worker for {target} is connected to {broker}. Start one on each of its "
            f"hosts: tilewright worker --target {target}"
        )
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    return TilewrightError(f"No worker can time {target}:{lines}")


def _reprobe_idle_workers(
    broker: Broker, target: Target, present: list[WorkerInfo]
) -> list[WorkerInfo]:
    """The workers after a fresh look: one lives for weeks, and a library is rebuilt every night.

    A worker that is busy is taken at its word, since it looked when that work began.
    """
    asked = {m.name: m.surveys for m in present if m.protocol == PROTOCOL_VERSION and not m.shard}
    with closing(TaskSender(broker)) as queues:
        for name in asked:
            queues.send(worker_queue(name), PROBE_TASK)
    patience = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < patience:
        if not any(asked.get(one.name) == one.surveys and not one.shard for one in present):
            break
        time.sleep(_POLL_S)
        present = list_workers(broker, target.name)
    return present
