"""Tests the coordinator against a real Redis, with fake workers that fail on cue."""

import base64
import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from tests.gpu_runner.cases import plan_of, read_rows, tiled
from tilewright.core.errors import TilewrightError
from tilewright.core.files import format_header
from tilewright.core.targets import BUILT_IN_TARGETS, Target
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.fleet import coordinator, discovery, protocol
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
REQUIREMENTS = WorkerRequirements(TARGET, {"cpu_splitk": "source"}, {"cpu_splitk": "new"})
SUITABLE = WorkerInfo(
    "fit", "toy", 1, ["Toy"], "cpu", 2, REQUIREMENTS.definitions, REQUIREMENTS.versions
)
INSTANCES = [
    tiled(f"gemm:fp16:rcr:{m}x8x999", "cpu", split)
    for m in range(1, 7)
    for split in range(1, m + 1)
]
REQUEST_FIELDS = {"protocol", "channel", "shard", "terms", "timeout_s", "build_timeout_s", "plan"}
COMMON_COLUMNS = {
    **format_header("results", 1),
    "date": "2026-01-05",
    "target": "toy",
    "version": "new",
}


@pytest.fixture(autouse=True)
def _short_timeouts(monkeypatch):
    monkeypatch.setattr(protocol, "HEARTBEAT_S", 0.1)
    monkeypatch.setattr(coordinator, "_IN_TRANSIT_S", 0.5)
    monkeypatch.setattr(coordinator, "_NO_WORKER_S", 0.2)
    monkeypatch.setattr(discovery, "_WORKER_START_S", 0.2)


@pytest.fixture
def run(redis, tmp_path):
    """Run the plan with `(worker, behaviour)` fakes, and return how many instances were timed."""

    def run(*fakes, target=TARGET):
        with ExitStack() as stack:
            for fake in fakes:
                stack.enter_context(fake_worker(redis.broker, *fake))
            plan, requirements = plan_of(target, INSTANCES), replace(REQUIREMENTS, target=target)
            return coordinator.run_on_fleet(
                redis.broker, plan, run.journal, requirements, Timeouts()
            ).total()

    run.journal = tmp_path / "round-1.jsonl"
    return run


@contextmanager
def fake_worker(broker, worker, behaviour):
    """Serve shards in a thread. `behaviour(rows)` yields the fields of each reply to a shard."""
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            register_worker(broker, worker)
            queues = [target_queue(worker.target), worker_queue(worker.name)]
            if taken := broker.client.brpop(queues, 0.05):
                message = json.loads(taken[1])
                assert message["content-type"] == "application/json"
                [[request], _, _] = json.loads(base64.b64decode(message["body"]))
                assert request.keys() == REQUEST_FIELDS
                assert request["terms"].keys() == {"target", "definitions", "versions"}
                instances = json.loads(request["plan"])["instances"]
                rows = [COMMON_COLUMNS | instance | {"status": "skipped"} for instance in instances]
                channel = RunChannel(broker, request["channel"])
                for fields in behaviour(rows) if channel.is_open() else ():
                    channel.send(Reply(request["shard"], worker.name, **fields))

    register_worker(broker, worker)
    (thread := threading.Thread(target=serve)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        unregister_worker(broker, worker.name)


def times_everything(rows):
    yield {"rows": rows, "last": True}


def test_shards_are_even_and_keep_a_problem_together():
    shards = [shard.instances for shard in split_into_shards(INSTANCES, 3)]
    assert list(map(len, shards)) == [7, 7, 7]
    assert sum(len({instance.problem for instance in shard}) for shard in shards) == 6
    assert len(split_into_shards(INSTANCES, 100)) == 6


def test_a_worker_of_another_model_serves_only_a_target_that_holds_that_model(run):
    h100 = BUILT_IN_TARGETS["h100"]
    h200 = replace(SUITABLE, target="h200", devices=["NVIDIA H200"], arch="sm_90", cu_count=132)
    with pytest.raises(TilewrightError, match="1 x NVIDIA H200, which is another model"):
        run((replace(h200, target="h100"), times_everything), target=h100)
    assert run((h200, times_everything), target=h100.with_devices(["H200"])) == len(INSTANCES)


def test_a_lost_shard_is_resumed_and_its_late_rows_are_stored_once(run):
    shard_sizes = []

    def hangs_once(rows):
        shard_sizes.append(len(rows))
        yield {"rows": rows[:2] * 2} if len(shard_sizes) == 1 else {"rows": rows, "last": True}

    assert run((SUITABLE, hangs_once)) == len(read_rows(run.journal)) == len(INSTANCES)
    assert shard_sizes[2:] == [shard_sizes[0] - 2]


def test_a_shard_that_is_always_lost_is_given_up_and_the_rest_kept(run):
    def drops_one_problem(rows):
        if not any(row["problem"] == INSTANCES[0].problem.key for row in rows):
            yield from times_everything(rows)

    with pytest.raises(TilewrightError, match="lost 3 times"):
        run((SUITABLE, drops_one_problem))
    kept = len(read_rows(run.journal))
    assert kept > 0
    assert run((SUITABLE, times_everything)) == len(INSTANCES) - kept


def test_a_worker_whose_device_dies_leaves_its_work_to_another(run):
    def loses_its_device(rows):
        yield {"rows": rows[:1], "last": True, "refusal": "The GPU has died."}

    with pytest.raises(TilewrightError, match=r"No worker can time toy:\s+sick: The GPU has died"):
        run((replace(SUITABLE, name="sick"), loses_its_device))
    run((replace(SUITABLE, name="sick"), loses_its_device), (SUITABLE, times_everything))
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
    mismatched = (
        replace(SUITABLE, name="odd", **difference),
        lambda rows: pytest.fail("it was sent work"),
    )
    with pytest.raises(TilewrightError, match=reason):
        run(mismatched)
    assert run(mismatched, (SUITABLE, times_everything)) == len(INSTANCES)


def test_no_worker(run, redis):
    for action in (run, lambda: discovery.fleet_versions(redis.broker, REQUIREMENTS)):
        with pytest.raises(TilewrightError, match="tilewright worker --target toy"):
            action()


def test_the_versions_are_those_of_most_devices():
    big = replace(SUITABLE, devices=["Toy"] * 3, versions={"cpu_splitk": "a", "unknown_here": "b"})
    requirements = replace(REQUIREMENTS, versions={})
    assert discovery.majority_versions(requirements, [SUITABLE, big, SUITABLE]) == {
        "cpu_splitk": "a"
    }
    assert (
        discovery.majority_versions(requirements, [SUITABLE, replace(big, cu_count=4)])
        == REQUIREMENTS.versions
    )


def test_rows_of_another_version_are_not_sent():
    with pytest.raises(TilewrightError, match="at version rebuilt"):
        REQUIREMENTS.check_rows([{"family": "cpu_splitk", "version": "rebuilt"}])


def test_the_wire_format_is_that_of_protocol_version_1(redis):
    client = redis.broker.client
    register_worker(redis.broker, SUITABLE)
    assert client.smembers("tilewright:workers") == {b"fit"}
    assert json.loads(client.get("tilewright:worker:fit")) == {
        "name": "fit", "target": "toy", "protocol": 1, "devices": ["Toy"], "arch": "cpu",
        "cu_count": 2, "definitions": {"cpu_splitk": "source"}, "versions": {"cpu_splitk": "new"},
        "fault": None, "surveys": 0, "shard": None,
    }  # fmt: skip
    channel = RunChannel(redis.broker, "run")
    channel.renew_lease()
    channel.send(Reply("first", "fit"))
    assert client.exists("tilewright:lease:run")
    assert json.loads(client.lpop("tilewright:replies:run")) == {
        "shard": "first", "worker": "fit", "rows": [], "last": False, "refusal": None,
    }  # fmt: skip
    assert (target_queue("toy"), worker_queue("fit")) == ("tilewright.toy", "tilewright.worker:fit")
    assert (protocol.TIME_TASK, protocol.PROBE_TASK) == ("tilewright.time", "tilewright.survey")


def test_a_definition_follows_the_kernel_of_the_targets_architecture():
    h100, families = BUILT_IN_TARGETS["h100"], FamilyRegistry(None)
    hopper, ampere = (
        discovery.family_definitions(families, replace(h100, arch=arch))
        for arch in ("sm_90", "sm_80")
    )
    assert hopper["triton_splitk"] != ampere["triton_splitk"]
