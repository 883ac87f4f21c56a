"""The coordinator's side: hands out a plan's shards, and sees that each is done."""

import heapq
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.families import ceil_div
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.discovery import WorkerRequirements, no_worker_error
from tilewright.gpu_runner.fleet.protocol import (
    HEARTBEAT_S,
    HEARTBEAT_TIMEOUT_S,
    PROTOCOL_VERSION,
    TIME_TASK,
    Reply,
    RunChannel,
    TaskSender,
    WorkerInfo,
    list_workers,
    target_queue,
    worker_queue,
)
from tilewright.gpu_runner.journal import ResultCollector, open_collector
from tilewright.gpu_runner.timeouts import Timeouts

# MERGED: Cuts a plan into the pieces that workers take.

_MAX_SHARD_INSTANCES = 10_000  # instances: a message of about 2 MB


@dataclass
class Shard:
    instances: list[Instance]
    losses: int = 0  # how often a worker took it and fell silent


def split_into_shards(instances: Sequence[Instance], count: int) -> list[Shard]:
    """About `count` shards of like size.

    A problem's instances stay together: they share a reference, and are ranked against each
    other, which is only fair on one device.
    """
    by_problem: dict[Problem, list[Instance]] = defaultdict(list)
    for instance in instances:
        by_problem[instance.problem].append(instance)
    count = min(max(count, ceil_div(len(instances), _MAX_SHARD_INSTANCES)), len(by_problem))
    shards = [Shard([]) for _ in range(count)]
    sizes = [(0, position) for position in range(count)]
    for group in sorted(by_problem.values(), key=len, reverse=True):
        size, position = sizes[0]
        shards[position].instances += group
        heapq.heapreplace(sizes, (size + len(group), position))
    return shards


_SHARDS_PER_WORKER = 2  # more would balance better, but each starts the devices anew
_MAX_LOSSES = 3
_RESUME_HINT = "What was timed is saved, and the same command times the rest."
_IN_TRANSIT_S = 2 * HEARTBEAT_S  # from leaving a queue to being claimed in the roster


@dataclass
class _SentShard:
    shard: Shard
    addressee: str | None  # None is any worker of the target
    seen_at: float  # when it was last known to be in a queue or in a worker's hands


def run_on_fleet(
    broker: Broker, plan: Plan, output: Path, terms: WorkerRequirements, limits: Timeouts
) -> Counter[str]:
    """As `run_plan`, on the workers that meet `terms`."""
    with (
        open_collector(output, plan, terms.versions) as intake,
        closing(TaskSender(broker)) as queues,
    ):
        try:
            with RunChannel(broker, uuid.uuid4().hex) as channel:
                _Coordinator(broker, queues, channel, intake, plan, terms, limits).run()
        except TilewrightError as error:
            raise TilewrightError(f"{error}\n{_RESUME_HINT}") from None
    return intake.statuses


@dataclass
class _Coordinator:
    broker: Broker
    queues: TaskSender
    channel: RunChannel
    intake: ResultCollector
    plan: Plan
    terms: WorkerRequirements
    limits: Timeouts

    def __post_init__(self) -> None:
        self._waiting: deque[Shard] = deque()
        self._sent: dict[str, _SentShard] = {}
        self._refusals: dict[str, str] = {}
        self._present: list[WorkerInfo] = []
        self._called_at = self._staffed_at = time.monotonic()

    def run(self) -> None:
        self._call_roll()
        count = _SHARDS_PER_WORKER * len(self._fit())
        self._waiting += split_into_shards(list(self.intake.missing.values()), max(1, count))
        while self._waiting or self._sent:
            if self.limits.expired:
                return
            self.channel.renew()
            self._send()
            for reply in self.channel.receive(HEARTBEAT_S / 2):
                self._handle(reply)
            if time.monotonic() - self._called_at >= HEARTBEAT_S:
                self._call_roll()
        if left := [*self.intake.missing.values()]:
            raise TilewrightError(
                f"Workers were lost {_MAX_LOSSES} times while they held the same instances, "
                f"{len(left):,} in all, such as {' '.join(left[0].key)}. "
                "See the workers' logs: a host may have run out of memory."
            )

    def _fit(self) -> list[str]:
        return [member.name for member in self._present if member.name not in self._refusals]

    def _call_roll(self) -> None:
        self._present = list_workers(self.broker, self.plan.target.name)
        self._called_at = now = time.monotonic()
        for member in self._present:
            if objection := self.terms.why_unsuitable(member):
                self._bar(member.name, objection)
        if self._fit():
            self._staffed_at = now
        elif (
            now - self._staffed_at > HEARTBEAT_TIMEOUT_S
        ):  # time enough for a service to be restarted
            raise no_worker_error(self.broker, self.plan.target.name, self._refusals)
        self._reclaim(now)

    def _reclaim(self, now: float) -> None:
        """Celery would redeliver a dead worker's task after an hour, and then for ever."""
        held = {member.shard for member in self._present}
        listening = {None, *(member.name for member in self._present)}
        addressees = {sent.addressee for sent in self._sent.values()} & listening
        backed_up = {one for one in addressees if self.queues.length(self._queue(one))}
        for name, sent in list(self._sent.items()):
            if name in held or sent.addressee in backed_up:
                sent.seen_at = now
            elif now - sent.seen_at > _IN_TRANSIT_S:
                self._take_back(name, lost=True)

    def _handle(self, reply: Reply) -> None:
        self.intake.add_rows(reply.rows)
        if reply.refusal:
            self._bar(reply.worker, reply.refusal)
        if reply.last and reply.shard in self._sent:
            self._take_back(reply.shard, lost=not reply.refusal)

    def _bar(self, worker: str, reason: str) -> None:
        if worker not in self._refusals:
            self._refusals[worker] = reason
            log.info(f"Going on without worker {worker}. {reason}")

    def _take_back(self, name: str, lost: bool) -> None:
        shard = self._sent.pop(name).shard
        if rest := [one for one in shard.instances if one.key in self.intake.missing]:
            if lost:
                log.info(f"A worker was lost with {len(rest):,} instances still to time.")
            if shard.losses + lost < _MAX_LOSSES:
                self._waiting.appendleft(Shard(rest, shard.losses + lost))

    def _send(self) -> None:
        fit = self._fit()
        while self._waiting and len(self._sent) < _SHARDS_PER_WORKER * len(fit):
            addressee = None
            if len(fit) < len(self._present):  # who refuses is always free, and would take all
                loads = Counter(sent.addressee for sent in self._sent.values())
                addressee = min(fit, key=loads.__getitem__)
            shard, name = self._waiting.popleft(), uuid.uuid4().hex
            problems = {instance.problem.key for instance in shard.instances}
            notes = {key: note for key, note in self.plan.notes.items() if key in problems}
            order = {
                "protocol": PROTOCOL_VERSION,
                "channel": self.channel.name,
                "shard": name,
                "terms": asdict(self.terms),
                "timeout_s": self.limits.timeout_s,
                "build_timeout_s": self.limits.build_timeout_s,
                "plan": replace(self.plan, instances=tuple(shard.instances), notes=notes).to_text(),
            }
            self.queues.send(self._queue(addressee), TIME_TASK, order)
            self._sent[name] = _SentShard(shard, addressee, time.monotonic())

    def _queue(self, addressee: str | None) -> str:
        return worker_queue(addressee) if addressee else target_queue(self.plan.target.name)
