"""Two real workers, which share no disk with the coordinator. One of them uses TLS.

The tests run in order, and the last ones use the workers up.
"""

import fcntl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from tests.fleet.servers import RealWorker, until
from tests.gpu_runner.cases import plan_of, read_rows, tiled
from tests.pipelines.conftest import Cli
from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE
from tilewright.gpu_runner.fleet.coordinator import run_on_fleet
from tilewright.gpu_runner.fleet.discovery import WorkerRequirements
from tilewright.gpu_runner.fleet.protocol import (
    PROTOCOL_VERSION,
    TIME_TASK,
    RunChannel,
    TaskSender,
    list_workers,
    worker_queue,
)
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.pipelines.launch import launch
from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project

CPU = BUILT_IN_TARGETS["cpu"]
PLAN = plan_of(CPU, [tiled(f"gemm:fp32:rcr:{m}x8x200", "cpu", n) for m in (8, 9) for n in (1, 2)])


@pytest.fixture(scope="module")
def workers(redis, tmp_path_factory):
    command = Path(sys.executable).with_name("tilewright")
    pair = (
        RealWorker(tmp_path_factory.mktemp("worker"), redis.url, command, "worker"),
        RealWorker(tmp_path_factory.mktemp("worker"), redis.tls_url, "-m", "gpu_runner.fleet"),
    )
    try:
        assert len({worker.name for worker in pair}) == 2
        yield pair
    finally:
        for worker in pair:
            worker.stop()


@pytest.fixture(scope="module")
def terms(redis, workers):
    member = list_workers(redis.broker)[0]
    return WorkerRequirements(CPU, member.definitions, member.versions)


@contextmanager
def device_busy(worker):
    """The worker takes a shard, and then waits for its device."""
    with (worker.folder / "tilewright-cpu.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_working(redis, worker):
    return any(one.shard for one in list_workers(redis.broker) if one.name == worker.name)


def order_for(channel, terms, **changes):
    head = {"protocol": PROTOCOL_VERSION, "channel": channel.name, "shard": "one"}
    limits = {"timeout_s": 60, "build_timeout_s": 60}
    return head | limits | {"terms": asdict(terms), "plan": PLAN.to_text()} | changes


def test_a_guided_day_on_the_fleet(redis, workers, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(BROKER_URL_VARIABLE, redis.tls_url)
    cli = Cli(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tilewright.toml").write_text("[targets.cpu]\nfleet = true\n")
    (tmp_path / "shapes.csv").write_text("m,n,k\n16,64,256\n32,32,512\n")
    request = {"tier": "20", "suites": ["shapes.csv"], "dtype": "fp32"}
    config = {"resources": {"request": {"config": request}}}
    launch(Project.open(Home(cli.home)), "time_a_day", config, "2026-01-05|cpu", ["cpu"])
    said = capsys.readouterr().err
    assert "(guided)" in said
    stored = cli.sql(
        "SELECT count(*), count(DISTINCT (problem, config)), min(version) FROM results"
    )
    assert stored == [(20, 20, list_workers(redis.broker)[0].versions["cpu_splitk"])]

    doctor = {row["check"]: row["detail"] for row in cli.rows("doctor")}
    for worker in workers:
        assert doctor[f"worker {worker.name}"].startswith("target cpu; 1 x ")
    files = [*cli.home.rglob("*"), *(worker.log for worker in workers)]
    texts = [path.read_bytes() for path in files if path.is_file()]
    assert not any(b"hunter2" in text for text in (*texts, f"{said}{doctor}".encode()))


def test_a_worker_refuses_what_does_not_match(redis, workers, terms):
    channel = RunChannel(redis.broker, "mismatches")
    other_device = replace(terms, target=BUILT_IN_TARGETS["gfx942"])
    other_version = replace(terms, versions={"cpu_splitk": "newer"})
    with closing(TaskSender(redis.broker)) as queues:
        for order, reason in [
            (order_for(channel, terms, protocol=99), "the coordinator 99"),
            (order_for(channel, other_device), "gfx942 and 304"),
            (order_for(channel, other_version), "the run times newer"),
        ]:
            channel.renew()
            queues.send(worker_queue(workers[0].name), TIME_TASK, order)
            [reply] = until(lambda: channel.receive(0.5))
            assert reason in reply.refusal
            assert not reply.rows


def test_a_worker_takes_only_json(redis, workers):
    queue, app = worker_queue(workers[0].name), redis.broker.celery()
    with app.connection_for_write() as connection:
        app.send_task(TIME_TASK, [{}], queue=queue, connection=connection, serializer="yaml")
    until(lambda: "Refusing to deserialize" in workers[0].log.read_text())
    assert workers[0].process.poll() is None


def test_work_stops_when_its_coordinator_falls_silent(redis, workers, terms):
    channel = RunChannel(redis.broker, "silent")
    with device_busy(workers[0]), closing(TaskSender(redis.broker)) as queues:
        channel.renew()
        queues.send(worker_queue(workers[0].name), TIME_TASK, order_for(channel, terms))
        until(lambda: is_working(redis, workers[0]))
        until(lambda: not is_working(redis, workers[0]))
    assert "its run has ended" in workers[0].log.read_text()


def test_a_killed_workers_shard_is_done_by_the_other(redis, workers, terms, tmp_path, capsys):
    victim, journal = workers[0], tmp_path / "round-1.jsonl"
    with device_busy(victim), ThreadPoolExecutor() as threads:
        with device_busy(workers[1]):  # so that each takes one of the two shards
            run = threads.submit(run_on_fleet, redis.broker, PLAN, journal, terms, Timeouts())
            until(lambda: is_working(redis, victim))
        victim.stop()
        assert run.result(120) == {"ok": 4}
    assert len(read_rows(journal)) == 4
    assert "A worker was lost with 2 instances" in capsys.readouterr().err


def test_a_lost_broker_fails_the_run_and_the_worker_waits(redis, workers, terms, tmp_path):
    worker, journal = workers[1], tmp_path / "round-1.jsonl"
    plan = replace(PLAN, instances=PLAN.instances[:2])
    with device_busy(worker), ThreadPoolExecutor() as threads:
        run = threads.submit(run_on_fleet, redis.broker, plan, journal, terms, Timeouts())
        until(lambda: is_working(redis, worker))
        redis.stop()
        with pytest.raises(TilewrightError, match="Cannot use the broker at redis://127"):
            run.result(20)
    until(lambda: "Waiting for it" in worker.log.read_text())
    redis.start()
    until(lambda: list_workers(redis.broker))
    assert run_on_fleet(redis.broker, plan, journal, terms, Timeouts()) == {"ok": 2}

    worker.process.terminate()
    assert worker.process.wait(30) == 0
    assert list_workers(redis.broker) == []
    assert "hunter2" not in worker.log.read_text()
    assert "Traceback" not in worker.log.read_text()
