"""Finds the workers that can time a target, and settles which versions a run times."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.channel import SURVEY_TASK, Queues
from tilewright.gpu_runner.fleet.roster import PROTOCOL_VERSION, Member, members, own_queue
from tilewright.gpu_runner.fleet.terms import Terms
from tilewright.gpu_runner.supervision.stations import START_TIMEOUT_S

_POLL_S = 0.1
_STARTING_S = 3.0  # for a worker that was started together with the run


def fleet_versions(broker: Broker, terms: Terms) -> dict[str, str]:
    """The versions that most of the target's devices have now."""
    target = terms.target
    patience = time.monotonic() + _STARTING_S
    while not (present := members(broker, target.name)) and time.monotonic() < patience:
        time.sleep(_POLL_S)
    present = _surveyed(broker, target, present)
    if not (versions := usual_versions(terms, present)):
        raise no_worker(broker, target.name, {one.name: terms.objection(one) for one in present})
    return versions


def usual_versions(terms: Terms, present: Sequence[Member]) -> dict[str, str]:
    devices: Counter[tuple[tuple[str, str], ...]] = Counter()
    for member in present:
        if not terms.objection(member):
            shared = sorted((n, v) for n, v in member.versions.items() if n in terms.definitions)
            devices[tuple(shared)] += len(member.devices)
    # A tie must fall the same way each time, or a rerun would time the day again.
    return dict(max(devices, key=lambda versions: (devices[versions], versions), default=()))


def no_worker(broker: Broker, target: str, reasons: Mapping[str, str | None]) -> TilewrightError:
    if not reasons:
        return TilewrightError(
            f"No worker for {target} is connected to {broker}. Start one on each of its "
            f"hosts: tilewright worker --target {target}"
        )
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    return TilewrightError(f"No worker can time {target}:{lines}")


def _surveyed(broker: Broker, target: Target, present: list[Member]) -> list[Member]:
    """The workers after a fresh look: one lives for weeks, and a library is rebuilt every night.

    A worker that is busy is taken at its word, since it looked when that work began.
    """
    asked = {m.name: m.surveys for m in present if m.protocol == PROTOCOL_VERSION and not m.shard}
    with closing(Queues(broker)) as queues:
        for name in asked:
            queues.send(own_queue(name), SURVEY_TASK)
    patience = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < patience:
        if not any(asked.get(one.name) == one.surveys and not one.shard for one in present):
            break
        time.sleep(_POLL_S)
        present = members(broker, target.name)
    return present
