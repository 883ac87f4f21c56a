"""Which workers are alive, and what each has."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from tilewright.gpu_runner.fleet.broker import Broker

# Of everything that passes through the broker. Every version keeps the keys' names, a member's
# first three fields, and the envelope of a shard and of a reply, so that any two can disagree.
PROTOCOL_VERSION = 1

BEAT_S = 1.0
SILENCE_S = 5.0  # after this long without a beat, a worker or a coordinator counts as gone

_NAMES = "tilewright:workers"


def target_queue(target: str) -> str:
    return f"tilewright.{target}"


def own_queue(worker: str) -> str:
    return f"tilewright.worker:{worker}"


def _key(worker: str) -> str:
    return f"tilewright:worker:{worker}"


@dataclass(frozen=True)
class Member:
    """What a worker says of itself."""

    name: str
    target: str
    protocol: int = PROTOCOL_VERSION
    devices: list[str] = field(default_factory=list)
    arch: str = ""
    cu_count: int = 0
    definitions: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None  # why it can time nothing
    surveys: int = 0  # how often it has looked at its devices and its software
    shard: str | None = None  # the one in hand

    @property
    def equipment(self) -> str:
        counts = {name: self.devices.count(name) for name in self.devices}
        return ", ".join(f"{count} x {name}" for name, count in counts.items())


def announce(broker: Broker, member: Member) -> None:
    with broker.reached(), broker.client.pipeline() as batch:
        batch.set(_key(member.name), json.dumps(asdict(member)), px=int(1e3 * SILENCE_S))
        batch.sadd(_NAMES, member.name).execute()


def withdraw(broker: Broker, name: str) -> None:
    with broker.reached():
        broker.client.delete(_key(name), own_queue(name))


def members(broker: Broker, target: str | None = None) -> list[Member]:
    """The workers that have been heard from lately, by name. No target is every target."""
    with broker.reached():
        names = sorted(name.decode() for name in broker.client.smembers(_NAMES))
        texts = broker.client.mget(list(map(_key, names))) if names else []
        if gone := [name for name, text in zip(names, texts, strict=True) if text is None]:
            broker.client.srem(_NAMES, *gone)
    found = (_member(json.loads(text)) for text in texts if text)
    return [member for member in found if target in (None, member.target)]


def _member(entry: Mapping[str, Any]) -> Member:
    known = fields(Member) if entry["protocol"] == PROTOCOL_VERSION else fields(Member)[:3]
    return Member(**{each.name: entry[each.name] for each in known})
