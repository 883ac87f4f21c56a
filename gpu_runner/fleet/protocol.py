"""Which workers are alive, and what each has."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from tilewright.gpu_runner.fleet.broker import Broker, BrokerError

# Of everything that passes through the broker. Every version keeps the keys' names, a member's
# first three fields, and the envelope of a shard and of a reply, so that any two can disagree.
PROTOCOL_VERSION = 1

HEARTBEAT_S = 1.0
HEARTBEAT_TIMEOUT_S = (
    5.0  # after this long without a beat, a worker or a coordinator counts as gone
)

_WORKER_NAMES_KEY = "tilewright:workers"


def target_queue(target: str) -> str:
    return f"tilewright.{target}"


def worker_queue(worker: str) -> str:
    return f"tilewright.worker:{worker}"


def _worker_key(worker: str) -> str:
    return f"tilewright:worker:{worker}"


@dataclass(frozen=True)
class WorkerInfo:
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
    def device_summary(self) -> str:
        counts = {name: self.devices.count(name) for name in self.devices}
        return ", ".join(f"{count} x {name}" for name, count in counts.items())


def register_worker(broker: Broker, member: WorkerInfo) -> None:
    with broker.translating_errors(), broker.client.pipeline() as batch:
        batch.set(
            _worker_key(member.name), json.dumps(asdict(member)), px=int(1e3 * HEARTBEAT_TIMEOUT_S)
        )
        batch.sadd(_WORKER_NAMES_KEY, member.name).execute()


def unregister_worker(broker: Broker, name: str) -> None:
    with broker.translating_errors():
        broker.client.delete(_worker_key(name), worker_queue(name))


def list_workers(broker: Broker, target: str | None = None) -> list[WorkerInfo]:
    """The workers that have been heard from lately, by name. No target is every target."""
    with broker.translating_errors():
        names = sorted(name.decode() for name in broker.client.smembers(_WORKER_NAMES_KEY))
        texts = broker.client.mget(list(map(_worker_key, names))) if names else []
        if gone := [name for name, text in zip(names, texts, strict=True) if text is None]:
            broker.client.srem(_WORKER_NAMES_KEY, *gone)
    found = (_parse_worker_info(json.loads(text)) for text in texts if text)
    return [member for member in found if target in (None, member.target)]


def _parse_worker_info(entry: Mapping[str, Any]) -> WorkerInfo:
    known = fields(WorkerInfo) if entry["protocol"] == PROTOCOL_VERSION else fields(WorkerInfo)[:3]
    return WorkerInfo(**{each.name: entry[each.name] for each in known})


# MERGED: What passes between a coordinator and its workers: tasks and a lease, and replies.

TIME_TASK, PROBE_TASK = "tilewright.time", "tilewright.survey"

_REPLY_EXPIRY_S = 600  # after which the replies to a coordinator that was killed are dropped


@dataclass(frozen=True)
class Reply:
    shard: str
    worker: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    last: bool = False
    refusal: str | None = None  # why this worker cannot do, or finish, any shard of the plan


class TaskSender:
    """The sending end of Celery."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._app = broker, broker.celery()
        self._connection = self._app.connection_for_write()

    def send(self, queue: str, task: str, *arguments: object) -> None:
        with self._broker.translating_errors():
            self._app.send_task(
                task,
                arguments,
                queue=celery_queue(queue),
                connection=self._connection,
                ignore_result=True,
                argsrepr="...",
            )

    def length(self, queue: str) -> int:
        with self._broker.translating_errors():
            return int(self._broker.client.llen(queue))

    def close(self) -> None:
        self._connection.collect()  # `release` would wait for a broker that no longer answers


def celery_queue(name: str) -> Any:
    """A plain list in Redis. Nothing is redelivered: the coordinator knows what is left to do."""
    from kombu import Queue

    return Queue(name, no_ack=True, no_declare=True)


class RunChannel:
    """The lease and the replies of one plan."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker, self.name = broker, name
        self._lease, self._replies = f"tilewright:lease:{name}", f"tilewright:replies:{name}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not isinstance(error, BrokerError):  # both keys expire anyway
            with suppress(BrokerError), self._broker.translating_errors():
                self._broker.client.delete(self._lease, self._replies)

    def renew(self) -> None:
        """Workers go on only while the coordinator keeps calling this."""
        with self._broker.translating_errors():
            self._broker.client.set(self._lease, 1, px=int(1e3 * HEARTBEAT_TIMEOUT_S))

    def is_open(self) -> bool:
        with self._broker.translating_errors():
            return bool(self._broker.client.exists(self._lease))

    def send(self, reply: Reply) -> None:
        with self._broker.translating_errors(), self._broker.client.pipeline() as batch:
            batch.rpush(self._replies, json.dumps(vars(reply)))
            batch.expire(self._replies, _REPLY_EXPIRY_S).execute()

    def receive(self, wait_s: float) -> list[Reply]:
        """Every reply that is waiting, or else the first to come within `wait_s`."""
        with self._broker.translating_errors(), self._broker.client.pipeline() as batch:
            if not (first := self._broker.client.blpop([self._replies], wait_s)):
                return []
            rest, _ = batch.lrange(self._replies, 0, -1).delete(self._replies).execute()
        return [Reply(**json.loads(text)) for text in (first[1], *rest)]
