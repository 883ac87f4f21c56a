"""The coordinator against a real Redis, and stand-in workers that misbehave on cue."""

import base64
import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from tests.gpu_runner.cases import plan_of, read_rows, tiled
from tilewright.core.errors import TilewrightError
from tilewright.core.files import format_header
from tilewright.core.targets import Target
from tilewright.gpu_runner.fleet import coordinator, discovery
from tilewright.gpu_runner.fleet.coordinator import split_into_shards
from tilewright.gpu_runner.fleet.discovery import WorkerRequirements
from tilewright.gpu_runner.fleet.protocol import (
    Reply,
    RunChannel,
    WorkerInfo,
    register_worker,
    target_queue,
    unregister_worker,
    worker_queue,
)
from tilewright.gpu_runner.timeouts import Timeouts

TARGET = Target("toy", "cpu", 2)
TERMS = WorkerRequirements(TARGET, {"cpu_splitk": "source"}, {"cpu_splitk": "new"})
FIT = WorkerInfo("fit", "toy", 1, ["Toy"], "cpu", 2, TERMS.definitions, TERMS.versions)
INSTANCES = [
    tiled(f"gemm:fp16:rcr:{m}x8x999", "cpu", split)
    for m in range(1, 7)
    for split in range(1, m + 1)
]
SHARED = {**format_header("results", 1), "date": "2026-01-05", "target": "toy", "version": "new"}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(coordinator, "HEARTBEAT_S", 0.1)
    monkeypatch.setattr(coordinator, "_IN_TRANSIT_S", 0.5)
    monkeypatch.setattr(coordinator, "HEARTBEAT_TIMEOUT_S", 0.2)
    monkeypatch.setattr(discovery, "_WORKER_START_S", 0.2)


@pytest.fixture
def run(redis, tmp_path):
    """Runs the plan with `(member, behaviour)` stand-ins. Gives the count of what was timed."""

    def run(*stand_ins):
        with ExitStack() as stack:
            for stand_in in stand_ins:
                stack.enter_context(standing_in(redis.broker, *stand_in))
            plan = plan_of(TARGET, INSTANCES)
            return coordinator.run_on_fleet(
                redis.broker, plan, run.journal, TERMS, Timeouts()
            ).total()

    run.journal = tmp_path / "round-1.jsonl"
    return run


@contextmanager
def standing_in(broker, member, behaviour):
    """`behaviour(rows)` gives the fields of each reply to a shard."""
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            register_worker(broker, member)
            if taken := broker.client.brpop([target_queue("toy"), worker_queue(member.name)], 0.05):
                message = json.loads(taken[1])
                assert message["content-type"] == "application/json"
                [[order], _, _] = json.loads(base64.b64decode(message["body"]))
                instances = json.loads(order["plan"])["instances"]
                rows = [SHARED | one | {"status": "skipped"} for one in instances]
                channel = RunChannel(broker, order["channel"])
                for fields in behaviour(rows) if channel.is_open() else ():
                    channel.send(Reply(order["shard"], member.name, **fields))

    register_worker(broker, member)
    (thread := threading.Thread(target=serve)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        unregister_worker(broker, member.name)


def obliging(rows):
    yield {"rows": rows, "last": True}


def test_shards_are_even_and_keep_a_problem_together():
    shards = [shard.instances for shard in split_into_shards(INSTANCES, 3)]
    assert list(map(len, shards)) == [7, 7, 7]
    assert sum(len({one.problem for one in shard}) for shard in shards) == 6
    assert len(split_into_shards(INSTANCES, 100)) == 6


def test_a_lost_shard_is_resumed_and_its_late_rows_are_stored_once(run):
    asked = []

    def stuttering(rows):
        asked.append(len(rows))
        yield {"rows": rows[:2] * 2} if len(asked) == 1 else {"rows": rows, "last": True}

    assert run((FIT, stuttering)) == len(read_rows(run.journal)) == len(INSTANCES)
    assert asked[2:] == [asked[0] - 2]


def test_a_shard_that_is_always_lost_is_given_up_and_the_rest_kept(run):
    def fragile(rows):
        if not any(row["problem"] == INSTANCES[0].problem.key for row in rows):
            yield from obliging(rows)

    with pytest.raises(TilewrightError, match="lost 3 times"):
        run((FIT, fragile))
    kept = len(read_rows(run.journal))
    assert kept > 0
    assert run((FIT, obliging)) == len(INSTANCES) - kept


def test_a_worker_whose_device_dies_leaves_its_work_to_another(run):
    def dying(rows):
        yield {"rows": rows[:1], "last": True, "refusal": "The GPU has died."}

    with pytest.raises(TilewrightError, match=r"No worker can time toy:\s+sick: The GPU has died"):
        run((replace(FIT, name="sick"), dying))
    run((replace(FIT, name="sick"), dying), (FIT, obliging))
    assert len(read_rows(run.journal)) == len(INSTANCES)


@pytest.mark.parametrize(
    ("difference", "reason"),
    [
        ({"protocol": 2}, "protocol version 2"),
        ({"cu_count": 4}, "cu_count 4"),
        ({"definitions": {}}, "lacks the coordinator's version of cpu_splitk"),
        ({"versions": {"cpu_splitk": "old"}}, "cpu_splitk at version old"),
    ],
)
def test_a_worker_that_does_not_match_gets_no_work(run, difference, reason):
    odd = replace(FIT, name="odd", **difference), lambda rows: pytest.fail("it was sent work")
    with pytest.raises(TilewrightError, match=reason):
        run(odd)
    assert run(odd, (FIT, obliging)) == len(INSTANCES)


def test_no_worker(run, redis):
    for action in (run, lambda: discovery.fleet_versions(redis.broker, TERMS)):
        with pytest.raises(TilewrightError, match="tilewright worker --target toy"):
            action()


def test_the_versions_are_those_of_most_devices():
    big = replace(FIT, devices=["Toy"] * 3, versions={"cpu_splitk": "a", "unknown_here": "b"})
    terms = replace(TERMS, versions={})
    assert discovery.majority_versions(terms, [FIT, big, FIT]) == {"cpu_splitk": "a"}
    assert discovery.majority_versions(terms, [FIT, replace(big, cu_count=4)]) == TERMS.versions


def test_rows_of_another_version_are_not_sent():
    with pytest.raises(TilewrightError, match="at version rebuilt"):
        TERMS.check([{"family": "cpu_splitk", "version": "rebuilt"}])
