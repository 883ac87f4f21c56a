"""A worker: says what its host has, and times the shards that suit it."""

import socket
import threading
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.gpu_runner.fleet.broker import Broker, BrokerError
from tilewright.gpu_runner.fleet.channel import Channel, Reply
from tilewright.gpu_runner.fleet.deputy import Deputy
from tilewright.gpu_runner.fleet.roster import BEAT_S, PROTOCOL_VERSION, Member, announce, withdraw
from tilewright.gpu_runner.fleet.terms import Terms, protocol_objection
from tilewright.gpu_runner.limits import Limits
from tilewright.gpu_runner.supervision.processes import ChildLost


class Worker:
    """Its two tasks are `survey` and `time`. One runs at a time, on all of the host's devices."""

    def __init__(self, broker: Broker, target: Target) -> None:
        self._broker, self._target = broker, target
        # Two containers can have the same host name and process id.
        self.member = Member(f"{socket.gethostname()}-{uuid.uuid4().hex[:6]}", target.name)
        self._deputy: Deputy | None = None
        self._failures: dict[str, str] = {}  # of the last plan that failed here, by its channel
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def join(self) -> None:
        announce(self._broker, self.member)
        self._heart.start()

    def close(self) -> None:
        self._dismiss()
        self._stopping.set()
        if self._heart.is_alive():
            self._heart.join()
            with suppress(BrokerError):
                withdraw(self._broker, self.member.name)

    def survey(self) -> None:
        self._dismiss()
        self._deputy = Deputy(self._target)
        self._state(**self._deputy.survey(), surveys=self.member.surveys + 1)

    def time(self, order: Mapping[str, Any]) -> None:
        channel = Channel(self._broker, order["channel"])
        reply = Reply(order["shard"], self.member.name)
        try:
            if not channel.is_open():
                return
            self._state(shard=reply.shard)
            if refusal := self._refusal(order) or self._work(order, channel, reply):
                log.info(f"Refused a shard. {refusal}")
            channel.send(replace(reply, last=True, refusal=refusal))
        except BrokerError as error:
            log.info(f"Dropped a shard. {error}")
            self._dismiss()
        finally:
            self._state(shard=None)

    def _refusal(self, order: Mapping[str, Any]) -> str | None:
        if order["protocol"] != PROTOCOL_VERSION:
            return protocol_objection(PROTOCOL_VERSION, order["protocol"])
        if failure := self._failures.get(order["channel"]):
            return failure
        if self._deputy is None:
            self.survey()
        return Terms.from_json(order["terms"]).objection(self.member)

    def _work(self, order: Mapping[str, Any], channel: Channel, reply: Reply) -> str | None:
        """Why this host can do no more of the plan, if it cannot."""
        assert self._deputy
        terms = Terms.from_json(order["terms"])
        limits = Limits(float(order["timeout_s"]), float(order["build_timeout_s"]))
        try:
            with closing(self._deputy.time(order["plan"], limits)) as batches:
                for rows in batches:
                    if not channel.is_open():
                        log.info("Dropped a shard, since its run has ended.")
                        self._dismiss()
                        break
                    if rows:
                        terms.check(rows)
                        channel.send(replace(reply, rows=rows))
        except BrokerError:
            raise
        except (ChildLost, ConnectionError) as error:
            log.info(f"Dropped a shard: {error}.")
            self._dismiss()
        except (TilewrightError, OSError) as error:
            self._failures = {channel.name: str(error)}
            self._dismiss()
        return self._failures.get(channel.name)

    def _dismiss(self) -> None:
        if self._deputy:
            self._deputy.close()
            self._deputy = None

    def _state(self, **changes: Any) -> None:
        self.member = replace(self.member, **changes)
        if self._heart.is_alive():
            self._announce()

    def _beat(self) -> None:
        while not self._stopping.wait(BEAT_S):
            self._announce()

    def _announce(self) -> None:
        with suppress(BrokerError):  # the next beat tries again
            announce(self._broker, self.member)
