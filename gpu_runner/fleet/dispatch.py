"""The coordinator's side: hands out a plan's shards, and sees that each is done."""

import time
import uuid
from collections import Counter, deque
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.plans import Plan
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.channel import TIME_TASK, Channel, Queues, Reply
from tilewright.gpu_runner.fleet.intake import Intake, open_intake
from tilewright.gpu_runner.fleet.muster import no_worker
from tilewright.gpu_runner.fleet.roster import (
    BEAT_S,
    PROTOCOL_VERSION,
    SILENCE_S,
    Member,
    members,
    own_queue,
    target_queue,
)
from tilewright.gpu_runner.fleet.shards import Shard, split
from tilewright.gpu_runner.fleet.terms import Terms
from tilewright.gpu_runner.limits import Limits

_SHARDS_PER_WORKER = 2  # more would balance better, but each starts the devices anew
_MOST_LOSSES = 3
_KEPT = "What was timed is saved, and the same command times the rest."
_IN_TRANSIT_S = 2 * BEAT_S  # from leaving a queue to being claimed in the roster


@dataclass
class _Sent:
    shard: Shard
    addressee: str | None  # None is any worker of the target
    seen_at: float  # when it was last known to be in a queue or in a worker's hands


def run_on_fleet(
    broker: Broker, plan: Plan, output: Path, terms: Terms, limits: Limits
) -> Counter[str]:
    """As `run_plan`, on the workers that meet `terms`."""
    with open_intake(output, plan, terms.versions) as intake, closing(Queues(broker)) as queues:
        try:
            with Channel(broker, uuid.uuid4().hex) as channel:
                _Dispatch(broker, queues, channel, intake, plan, terms, limits).run()
        except TilewrightError as error:
            raise TilewrightError(f"{error}\n{_KEPT}") from None
    return intake.statuses


@dataclass
class _Dispatch:
    broker: Broker
    queues: Queues
    channel: Channel
    intake: Intake
    plan: Plan
    terms: Terms
    limits: Limits

    def __post_init__(self) -> None:
        self._waiting: deque[Shard] = deque()
        self._sent: dict[str, _Sent] = {}
        self._refusals: dict[str, str] = {}
        self._present: list[Member] = []
        self._called_at = self._staffed_at = time.monotonic()

    def run(self) -> None:
        self._call_roll()
        count = _SHARDS_PER_WORKER * len(self._fit())
        self._waiting += split(list(self.intake.missing.values()), max(1, count))
        while self._waiting or self._sent:
            if self.limits.expired:
                return
            self.channel.renew()
            self._send()
            for reply in self.channel.receive(BEAT_S / 2):
                self._handle(reply)
            if time.monotonic() - self._called_at >= BEAT_S:
                self._call_roll()
        if left := [*self.intake.missing.values()]:
            raise TilewrightError(
                f"Workers were lost {_MOST_LOSSES} times while they held the same instances, "
                f"{len(left):,} in all, such as {' '.join(left[0].key)}. "
                "See the workers' logs: a host may have run out of memory."
            )

    def _fit(self) -> list[str]:
        return [member.name for member in self._present if member.name not in self._refusals]

    def _call_roll(self) -> None:
        self._present = members(self.broker, self.plan.target.name)
        self._called_at = now = time.monotonic()
        for member in self._present:
            if objection := self.terms.objection(member):
                self._bar(member.name, objection)
        if self._fit():
            self._staffed_at = now
        elif now - self._staffed_at > SILENCE_S:  # time enough for a service to be restarted
            raise no_worker(self.broker, self.plan.target.name, self._refusals)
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
        self.intake.take(reply.rows)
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
            if shard.losses + lost < _MOST_LOSSES:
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
            self._sent[name] = _Sent(shard, addressee, time.monotonic())

    def _queue(self, addressee: str | None) -> str:
        return own_queue(addressee) if addressee else target_queue(self.plan.target.name)
