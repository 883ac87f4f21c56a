"""What passes between a coordinator and its workers: tasks and a lease, and replies."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from tilewright.gpu_runner.fleet.broker import Broker, BrokerError
from tilewright.gpu_runner.fleet.roster import SILENCE_S

TIME_TASK, SURVEY_TASK = "tilewright.time", "tilewright.survey"

_UNREAD_S = 600  # after which the replies to a coordinator that was killed are dropped


@dataclass(frozen=True)
class Reply:
    shard: str
    worker: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    last: bool = False
    refusal: str | None = None  # why this worker cannot do, or finish, any shard of the plan


class Queues:
    """The sending end of Celery."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._app = broker, broker.celery()
        self._connection = self._app.connection_for_write()

    def send(self, queue: str, task: str, *arguments: object) -> None:
        with self._broker.reached():
            self._app.send_task(
                task,
                arguments,
                queue=celery_queue(queue),
                connection=self._connection,
                ignore_result=True,
                argsrepr="...",
            )

    def length(self, queue: str) -> int:
        with self._broker.reached():
            return int(self._broker.client.llen(queue))

    def close(self) -> None:
        self._connection.collect()  # `release` would wait for a broker that no longer answers


def celery_queue(name: str) -> Any:
    """A plain list in Redis. Nothing is redelivered: the coordinator knows what is left to do."""
    from kombu import Queue

    return Queue(name, no_ack=True, no_declare=True)


class Channel:
    """The lease and the replies of one plan."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker, self.name = broker, name
        self._lease, self._replies = f"tilewright:lease:{name}", f"tilewright:replies:{name}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not isinstance(error, BrokerError):  # both keys expire anyway
            with suppress(BrokerError), self._broker.reached():
                self._broker.client.delete(self._lease, self._replies)

    def renew(self) -> None:
        """Workers go on only while the coordinator keeps calling this."""
        with self._broker.reached():
            self._broker.client.set(self._lease, 1, px=int(1e3 * SILENCE_S))

    def is_open(self) -> bool:
        with self._broker.reached():
            return bool(self._broker.client.exists(self._lease))

    def send(self, reply: Reply) -> None:
        with self._broker.reached(), self._broker.client.pipeline() as batch:
            batch.rpush(self._replies, json.dumps(vars(reply)))
            batch.expire(self._replies, _UNREAD_S).execute()

    def receive(self, wait_s: float) -> list[Reply]:
        """Every reply that is waiting, or else the first to come within `wait_s`."""
        with self._broker.reached(), self._broker.client.pipeline() as batch:
            if not (first := self._broker.client.blpop([self._replies], wait_s)):
                return []
            rest, _ = batch.lrange(self._replies, 0, -1).delete(self._replies).execute()
        return [Reply(**json.loads(text)) for text in (first[1], *rest)]
