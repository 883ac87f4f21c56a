"""Splits a plan into shards, sends them to workers, and resends whatever is lost."""

import heapq
import math
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.gpu_runner.fleet import protocol
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.discovery import WorkerRequirements, no_worker_error
from tilewright.gpu_runner.fleet.protocol import Reply, RunChannel, TaskSender, WorkerInfo
from tilewright.gpu_runner.journal import ResultCollector, open_collector
from tilewright.gpu_runner.timeouts import RESUME_HINT, Timeouts

_SHARDS_PER_WORKER = 2  # more would balance better, but each shard restarts the devices
_MAX_SHARD_INSTANCES = 10_000  # on average; a message of about 2 MB
_MAX_LOSSES = 3
_NO_WORKER_S = protocol.HEARTBEAT_TIMEOUT_S  # long enough for a worker's service to be restarted
# The time allowed from a shard's leaving a queue to its appearing in a worker's record.
_IN_TRANSIT_S = 2 * protocol.HEARTBEAT_S


@dataclass
class Shard:
    """The part of a plan that one worker times in one task."""

    instances: list[Instance]
    losses: int = 0  # how many workers have disappeared while timing it


@dataclass
class _SentShard:
    shard: Shard
    worker: str | None  # None if it went to the queue that the target's workers share
    seen_at: float  # when it was last known to be in a queue or on a worker


def split_into_shards(instances: Sequence[Instance], count: int) -> list[Shard]:
    """Split the instances into about `count` shards of similar size.

    A problem's instances stay together: they share a reference, and are ranked against each
    other, which is only fair on one device.
    """
    by_problem: dict[Problem, list[Instance]] = defaultdict(list)
    for instance in instances:
        by_problem[instance.problem].append(instance)
    count = min(max(count, math.ceil(len(instances) / _MAX_SHARD_INSTANCES)), len(by_problem))
    shards = [Shard([]) for _ in range(count)]
    sizes = [(0, position) for position in range(count)]
    for group in sorted(by_problem.values(), key=len, reverse=True):
        size, position = sizes[0]
        shards[position].instances += group
        heapq.heapreplace(sizes, (size + len(group), position))
    return shards


def run_on_fleet(
    broker: Broker, plan: Plan, output: Path, requirements: WorkerRequirements, timeouts: Timeouts
) -> Counter[str]:
    """Do what `run_plan` does, on the workers that meet `requirements`."""
    with (
        open_collector(output, plan, requirements.versions) as collector,
        closing(TaskSender(broker)) as sender,
    ):
        try:
            with RunChannel(broker, uuid.uuid4().hex) as channel:
                _Coordinator(broker, sender, channel, collector, plan, requirements, timeouts).run()
        except TilewrightError as error:
            raise TilewrightError(f"{error}\n{RESUME_HINT}") from None
    return collector.statuses


@dataclass
class _Coordinator:
    broker: Broker
    sender: TaskSender
    channel: RunChannel
    collector: ResultCollector
    plan: Plan
    requirements: WorkerRequirements
    timeouts: Timeouts

    def __post_init__(self) -> None:
        self._unsent: deque[Shard] = deque()
        self._sent: dict[str, _SentShard] = {}
        self._excluded: dict[str, str] = {}  # the reason for each worker that gets no more shards
        self._workers: list[WorkerInfo] = []
        self._refreshed_at = self._had_worker_at = time.monotonic()

    def run(self) -> None:
        self._refresh_workers()
        count = max(1, _SHARDS_PER_WORKER * len(self._usable_workers()))
        self._unsent += split_into_shards(list(self.collector.missing.values()), count)
        while self._unsent or self._sent:
            if self.timeouts.expired:
                return
            self.channel.renew_lease()
            self._send_shards()
            for reply in self.channel.receive(protocol.HEARTBEAT_S / 2):
                self._handle_reply(reply)
            if time.monotonic() - self._refreshed_at >= protocol.HEARTBEAT_S:
                self._refresh_workers()
        if untimed := [*self.collector.missing.values()]:
            raise TilewrightError(
                f"Workers were lost {_MAX_LOSSES} times while they held the same instances, "
                f"{len(untimed):,} in all, such as {' '.join(untimed[0].key)}. "
                "See the workers' logs: a host may have run out of memory."
            )

    def _usable_workers(self) -> list[str]:
        return [worker.name for worker in self._workers if worker.name not in self._excluded]

    def _refresh_workers(self) -> None:
        """List the workers again. Raise if none has been usable for a while."""
        self._workers = protocol.list_workers(self.broker, self.plan.target)
        self._refreshed_at = now = time.monotonic()
        for worker in self._workers:
            if reason := self.requirements.why_unsuitable(worker):
                self._exclude(worker.name, reason)
        if self._usable_workers():
            self._had_worker_at = now
        elif now - self._had_worker_at > _NO_WORKER_S:
            raise no_worker_error(self.broker, self.plan.target.name, self._excluded)
        self._requeue_lost_shards(now)

    def _requeue_lost_shards(self, now: float) -> None:
        """Requeue the shards that are neither in a queue nor on a live worker.

        Celery's redelivery is no use here: it waits an hour, and then retries without limit.
        """
        in_progress = {worker.shard for worker in self._workers}
        live = {None, *(worker.name for worker in self._workers)}
        recipients = {sent.worker for sent in self._sent.values()} & live
        backlogged = {name for name in recipients if self.sender.queue_length(self._queue(name))}
        for shard_id, sent in list(self._sent.items()):
            if shard_id in in_progress or sent.worker in backlogged:
                sent.seen_at = now
            elif now - sent.seen_at > _IN_TRANSIT_S:
                self._requeue_untimed(shard_id, lost=True)

    def _handle_reply(self, reply: Reply) -> None:
        self.collector.add_rows(reply.rows)
        if reply.refusal:
            self._exclude(reply.worker, reply.refusal)
        if reply.last and reply.shard in self._sent:
            self._requeue_untimed(reply.shard, lost=not reply.refusal)

    def _exclude(self, worker: str, reason: str) -> None:
        if worker not in self._excluded:
            self._excluded[worker] = reason
            log.info(f"Going on without worker {worker}. {reason}")

    def _requeue_untimed(self, shard_id: str, lost: bool) -> None:
        """Stop waiting for a shard, and make a new one of its instances that have no row yet."""
        shard = self._sent.pop(shard_id).shard
        if untimed := [i for i in shard.instances if i.key in self.collector.missing]:
            if lost:
                log.info(f"A worker was lost with {len(untimed):,} instances still to time.")
            if shard.losses + lost < _MAX_LOSSES:
                self._unsent.appendleft(Shard(untimed, shard.losses + lost))

    def _send_shards(self) -> None:
        usable = self._usable_workers()
        # An excluded worker is always idle, so it would take every shard of the shared queue. A
        # worker of another model that the target holds does not read that queue.
        uses_shared_queue = len(usable) == len(self._workers) and all(
            worker.target == self.plan.target.name for worker in self._workers
        )
        while self._unsent and len(self._sent) < _SHARDS_PER_WORKER * len(usable):
            worker = None
            if not uses_shared_queue:
                shard_counts = Counter(sent.worker for sent in self._sent.values())
                worker = min(usable, key=shard_counts.__getitem__)
            shard, shard_id = self._unsent.popleft(), uuid.uuid4().hex
            problems = {instance.problem.key for instance in shard.instances}
            notes = {key: note for key, note in self.plan.notes.items() if key in problems}
            request = {
                "protocol": protocol.PROTOCOL_VERSION,
                "channel": self.channel.name,
                "shard": shard_id,
                "terms": self.requirements.to_json(),
                "timeout_s": self.timeouts.timeout_s,
                "build_timeout_s": self.timeouts.build_timeout_s,
                "plan": replace(self.plan, instances=tuple(shard.instances), notes=notes).to_text(),
            }
            self.sender.send(self._queue(worker), protocol.TIME_TASK, request)
            self._sent[shard_id] = _SentShard(shard, worker, time.monotonic())

    def _queue(self, worker: str | None) -> str:
        if worker:
            return protocol.worker_queue(worker)
        return protocol.target_queue(self.plan.target.name)
