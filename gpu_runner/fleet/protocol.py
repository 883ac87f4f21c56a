"""Everything that a coordinator and its workers exchange through Redis.

Workers register themselves with a heartbeat. A coordinator sends them tasks and holds a lease, and
they send replies. Task names, Redis keys and the fields of the classes here are the wire format.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from tilewright.core.targets import Target
from tilewright.gpu_runner.fleet.broker import Broker, BrokerError

# So that any two versions can report their mismatch, every version must keep the Redis keys, the
# first three fields of WorkerInfo, and the outer fields of a timing request and of a reply.
PROTOCOL_VERSION = 1

TIME_TASK, PROBE_TASK = "tilewright.time", "tilewright.survey"

HEARTBEAT_S = 1.0
HEARTBEAT_TIMEOUT_S = 5.0  # after this long without one, a worker or a coordinator counts as gone

_REPLY_EXPIRY_S = 600  # drops the unread replies to a coordinator that was killed
_WORKER_NAMES_KEY = "tilewright:workers"


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's devices, software and state, as it publishes them with each heartbeat."""

    name: str
    target: str
    protocol: int = PROTOCOL_VERSION
    devices: list[str] = field(default_factory=list)
    arch: str = ""
    cu_count: int = 0
    definitions: Mapping[str, str] = field(default_factory=dict)  # see `family_definitions`
    versions: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None  # why it cannot time anything
    surveys: int = 0  # how many times it has probed its devices and software
    shard: str | None = None  # the shard that it is timing

    @property
    def device_summary(self) -> str:
        """The devices for a message, such as `8 x MI300X`."""
        counts = {name: self.devices.count(name) for name in self.devices}
        return ", ".join(f"{count} x {name}" for name, count in counts.items())


@dataclass(frozen=True)
class Reply:
    """Some of a shard's rows, from the worker that timed them."""

    shard: str
    worker: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    last: bool = False
    refusal: str | None = None  # why this worker cannot do, or finish, any shard of the plan


def register_worker(broker: Broker, worker: WorkerInfo) -> None:
    """Send one heartbeat. The worker's record expires unless another follows."""
    with broker.translating_errors(), broker.client.pipeline() as batch:
        expiry_ms = int(1e3 * HEARTBEAT_TIMEOUT_S)
        batch.set(_worker_key(worker.name), json.dumps(asdict(worker)), px=expiry_ms)
        batch.sadd(_WORKER_NAMES_KEY, worker.name).execute()


def unregister_worker(broker: Broker, name: str) -> None:
    with broker.translating_errors():
        broker.client.delete(_worker_key(name), worker_queue(name))


def list_workers(broker: Broker, target: Target | None = None) -> list[WorkerInfo]:
    """Return the live workers of `target` and its models, or of all targets, sorted by name."""
    with broker.translating_errors():
        names = sorted(name.decode() for name in broker.client.smembers(_WORKER_NAMES_KEY))
        records = broker.client.mget(list(map(_worker_key, names))) if names else []
        if gone := [name for name, record in zip(names, records, strict=True) if record is None]:
            broker.client.srem(_WORKER_NAMES_KEY, *gone)
    workers = (_parse_worker_info(json.loads(record)) for record in records if record)
    return [w for w in workers if not target or w.target in (target.name, *target.models)]


def _parse_worker_info(record: Mapping[str, Any]) -> WorkerInfo:
    names = [attribute.name for attribute in fields(WorkerInfo)]
    readable = names if record["protocol"] == PROTOCOL_VERSION else names[:3]
    return WorkerInfo(**{name: record[name] for name in readable})


def _worker_key(name: str) -> str:
    return f"tilewright:worker:{name}"


def target_queue(target: str) -> str:
    """Return the name of the queue that all workers of a target share."""
    return f"tilewright.{target}"


def worker_queue(name: str) -> str:
    """Return the name of the queue that only one worker reads."""
    return f"tilewright.worker:{name}"


def celery_queue(name: str) -> Any:
    """Return a queue that is a plain Redis list. Only the coordinator ever resends lost work."""
    from kombu import Queue

    return Queue(name, no_ack=True, no_declare=True)


class TaskSender:
    """Sends Celery tasks over one connection."""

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

    def queue_length(self, queue: str) -> int:
        with self._broker.translating_errors():
            return int(self._broker.client.llen(queue))

    def close(self) -> None:
        self._connection.collect()  # `release` would wait for a broker that no longer answers


class RunChannel:
    """The Redis keys of one run: the coordinator's lease, and the list of workers' replies."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker, self.name = broker, name
        self._lease, self._replies = f"tilewright:lease:{name}", f"tilewright:replies:{name}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not isinstance(error, BrokerError):  # both keys expire anyway
            with suppress(BrokerError), self._broker.translating_errors():
                self._broker.client.delete(self._lease, self._replies)

    def renew_lease(self) -> None:
        """Keep the run alive. Workers drop its shards unless this is called regularly."""
        with self._broker.translating_errors():
            self._broker.client.set(self._lease, 1, px=int(1e3 * HEARTBEAT_TIMEOUT_S))

    def is_open(self) -> bool:
        """Return whether the coordinator still holds its lease."""
        with self._broker.translating_errors():
            return bool(self._broker.client.exists(self._lease))

    def send(self, reply: Reply) -> None:
        with self._broker.translating_errors(), self._broker.client.pipeline() as batch:
            batch.rpush(self._replies, json.dumps(vars(reply)))
            batch.expire(self._replies, _REPLY_EXPIRY_S).execute()

    def receive(self, wait_s: float) -> list[Reply]:
        """Return all queued replies, after waiting up to `wait_s` for the first."""
        with self._broker.translating_errors(), self._broker.client.pipeline() as batch:
            if not (first := self._broker.client.blpop([self._replies], wait_s)):
                return []
            rest, _ = batch.lrange(self._replies, 0, -1).delete(self._replies).execute()
        return [Reply(**json.loads(text)) for text in (first[1], *rest)]
