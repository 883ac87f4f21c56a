"""Tests real worker processes, which share no disk with the coordinator."""

import fcntl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from tests.fleet.servers import RealWorker, running_redis, wait_until
from tests.gpu_runner.cases import plan_of, read_rows, tiled
from tests.pipelines.conftest import Cli, tick_schedule
from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.fleet import coordinator, protocol
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE
from tilewright.gpu_runner.fleet.coordinator import run_on_fleet
from tilewright.gpu_runner.fleet.discovery import WorkerRequirements
from tilewright.gpu_runner.fleet.protocol import (
    TIME_TASK,
    RunChannel,
    TaskSender,
    list_workers,
    worker_queue,
)
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.learning.learner import ensemble
from tilewright.pipelines.launch import launch
from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project

CPU = BUILT_IN_TARGETS["cpu"]
PLAN = plan_of(CPU, [tiled(f"gemm:fp32:rcr:{m}x8x200", "cpu", n) for m in (8, 9) for n in (1, 2)])


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with running_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def worker(shared_redis, tmp_path_factory):
    """A worker that connects with TLS. Tests leave it idle, and start another if they kill one."""
    folder = tmp_path_factory.mktemp("worker")
    with RealWorker(folder, shared_redis.tls_url, "-m", "gpu_runner.fleet") as worker:
        worker.wait_until_ready()
        yield worker


@pytest.fixture
def broker(shared_redis, worker):
    """The broker of the shared worker."""
    yield shared_redis.broker
    wait_until(lambda: not is_working(shared_redis.broker, worker))


@contextmanager
def device_busy(worker):
    """Lock the worker's device, so that it takes a shard and then waits."""
    with (worker.folder / "tilewright-cpu.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_working(broker, worker):
    return any(info.shard for info in list_workers(broker) if info.name == worker.name)


def requirements_of(broker):
    info = list_workers(broker)[0]
    return WorkerRequirements(CPU, info.definitions, info.versions)


def send_shard(broker, worker, channel, requirements, **changes):
    request = {"protocol": protocol.PROTOCOL_VERSION, "channel": channel.name, "shard": "first"}
    request |= {"timeout_s": 60, "build_timeout_s": 60}
    request |= {"terms": asdict(requirements), "plan": PLAN.to_text()}
    channel.renew_lease()
    with closing(TaskSender(broker)) as sender:
        sender.send(worker_queue(worker.name), TIME_TASK, request | changes)


def test_a_scheduled_day_on_the_fleet(shared_redis, broker, worker, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(BROKER_URL_VARIABLE, shared_redis.tls_url)
    monkeypatch.setattr(ensemble, "_MIN_STEPS", 40)
    monkeypatch.setattr(coordinator, "_SHARDS_PER_WORKER", 1)  # each starts a device process
    monkeypatch.chdir(tmp_path)
    cli = Cli(tmp_path)
    settings = '[targets.cpu]\nfleet = true\n[schedule]\ntier = 20\nsuites = ["shapes.csv"]\n'
    (tmp_path / "tilewright.toml").write_text(settings)
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype\n16,64,256,fp32\n32,32,512,fp32\n")
    project = Project.open(Home(cli.home))
    [request] = tick_schedule(project)
    launch(project, "time_a_day", request.run_config, request.partition_key, ["cpu"])
    output = capsys.readouterr().err
    assert "(guided)" in output
    stored = cli.sql(
        "SELECT count(*), count(DISTINCT (problem, config)), min(version) FROM results"
    )
    assert stored == [(20, 20, requirements_of(broker).versions["cpu_splitk"])]

    doctor = {row["check"]: row["detail"] for row in cli.rows("doctor")}
    assert doctor[f"worker {worker.name}"].startswith("target cpu; 1 x ")
    texts = [path.read_bytes() for path in (*cli.home.rglob("*"), worker.log) if path.is_file()]
    assert not any(b"hunter2" in text for text in (*texts, f"{output}{doctor}".encode()))


@pytest.mark.parametrize(
    ("required", "changes", "reason"),
    [
        ({}, {"protocol": 99}, "the coordinator 99"),
        ({"target": BUILT_IN_TARGETS["gfx942"]}, {}, "gfx942 and 304"),
        ({"versions": {"cpu_splitk": "newer"}}, {}, "the run times newer"),
    ],
)
def test_a_worker_refuses_what_does_not_match(broker, worker, required, changes, reason):
    with RunChannel(broker, reason) as channel:
        send_shard(broker, worker, channel, replace(requirements_of(broker), **required), **changes)
        [reply] = wait_until(lambda: channel.renew_lease() or channel.receive(0.5))
    assert reason in reply.refusal
    assert not reply.rows


def test_a_worker_takes_only_json(broker, worker):
    queue, app = worker_queue(worker.name), broker.celery()
    with app.connection_for_write() as connection:
        app.send_task(TIME_TASK, [{}], queue=queue, connection=connection, serializer="yaml")
    wait_until(lambda: "Refusing to deserialize" in worker.log.read_text())
    assert worker.process.poll() is None


def test_work_stops_when_the_coordinators_lease_expires(broker, worker, monkeypatch):
    channel, logged = RunChannel(broker, "expires"), len(worker.log.read_text())
    with device_busy(worker):
        send_shard(broker, worker, channel, requirements_of(broker))
        wait_until(lambda: channel.renew_lease() or is_working(broker, worker))
        monkeypatch.setattr(protocol, "HEARTBEAT_TIMEOUT_S", 0.1)
        channel.renew_lease()
        wait_until(lambda: not is_working(broker, worker))
    assert "its run has ended" in worker.log.read_text()[logged:]


def test_a_killed_workers_shard_is_done_by_another(shared_redis, broker, worker, tmp_path, capsys):
    journal = tmp_path / "round-1.jsonl"
    with RealWorker(tmp_path, shared_redis.url, "-m", "gpu_runner.fleet") as victim:
        victim.wait_until_ready()
        arguments = broker, PLAN, journal, requirements_of(broker), Timeouts()
        with ThreadPoolExecutor() as threads, device_busy(victim):
            with device_busy(worker):  # so that each takes one of the two shards
                run = threads.submit(run_on_fleet, *arguments)
                wait_until(lambda: is_working(broker, victim))
            victim.stop()
            assert run.result(120) == {"ok": 4}
    assert [info.name for info in list_workers(broker)] == [worker.name]
    assert len(read_rows(journal)) == 4
    assert "A worker was lost with 2 instances" in capsys.readouterr().err


def test_a_lost_broker_fails_the_run_and_the_worker_waits(redis, tmp_path):
    plan, command = replace(PLAN, instances=PLAN.instances[:2]), Path(sys.executable).parent
    with RealWorker(tmp_path, redis.url, command / "tilewright", "worker") as worker:
        worker.wait_until_ready()
        journal = tmp_path / "round-1.jsonl"
        arguments = redis.broker, plan, journal, requirements_of(redis.broker), Timeouts()
        with ThreadPoolExecutor() as threads, device_busy(worker):
            run = threads.submit(run_on_fleet, *arguments)
            wait_until(lambda: is_working(redis.broker, worker))
            redis.stop()
            with pytest.raises(TilewrightError, match="Cannot use the broker at redis://127"):
                run.result(20)
        wait_until(lambda: "Waiting for it" in worker.log.read_text())
        redis.start()
        wait_until(lambda: list_workers(redis.broker))
        assert run_on_fleet(*arguments) == {"ok": 2}

        worker.process.terminate()
        assert worker.process.wait(30) == 0
    assert list_workers(redis.broker) == []
    assert "hunter2" not in worker.log.read_text()
    assert "Traceback" not in worker.log.read_text()
