"""Measures the fleet's overhead for one plan: everything but the timing of kernels.

    python -m benchmarks.fleet_dispatch [--instances 8000] [--workers 2] [--rows-a-reply 30]

It starts `redis-server` on loopback, and real Celery workers. Their devices are stand-ins that
answer at once with made-up rows of the real size, which go into a scratch journal and nowhere else.
The baseline is the same stand-in writing to the journal directly, in this process.
"""

import argparse
import datetime as dt
import json
import multiprocessing
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.instances import Instance
from tilewright.core.ops import parse_problem
from tilewright.core.plans import Plan
from tilewright.core.status import Status
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE, Broker, BrokerError
from tilewright.gpu_runner.fleet.coordinator import run_on_fleet
from tilewright.gpu_runner.fleet.discovery import WorkerRequirements
from tilewright.gpu_runner.fleet.protocol import list_workers
from tilewright.gpu_runner.fleet.service import run_worker
from tilewright.gpu_runner.journal import Row, journal_row, open_journal
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.gpu_runner.timing import Outcome

TARGET, FAMILY = BUILT_IN_TARGETS["gfx942"], BUILT_IN_FAMILIES["triton_splitk"]
REQUIREMENTS = WorkerRequirements(TARGET, {}, {FAMILY.name: "synthetic"})
DEVICE = DeviceInfo(
    "hip", "Stand-in", TARGET.arch, TARGET.cu_count, 0, "none", "none", REQUIREMENTS.versions
)
EMPTY_PLAN = Plan(dt.date(2026, 1, 1), TARGET, ())
FAKE_OUTCOME = Outcome(Status.OK, None, (101.234, 102.345, 103.456), 1e-4, 2)
CONFIGS_PER_PROBLEM, REPEATS = 16, 5


class InstantProcess:
    """Stands in for a `WorkerProcess`, and returns made-up rows at once."""

    def __init__(self, rows_a_reply: int, *_: object) -> None:
        self._step = rows_a_reply

    def probe_host(self) -> dict[str, Any]:
        facts = {
            "arch": TARGET.arch,
            "cu_count": TARGET.cu_count,
            "versions": REQUIREMENTS.versions,
        }
        return {"devices": [DEVICE.name], **facts}

    def time_plan(self, plan: str, timeouts: Timeouts) -> Iterator[list[Row]]:
        instances = list(map(Instance.from_json, json.loads(plan)["instances"]))
        for start in range(0, len(instances), self._step):
            yield [
                journal_row(EMPTY_PLAN, DEVICE, instance, FAKE_OUTCOME)
                for instance in instances[start : start + self._step]
            ]

    def close(self) -> None:
        pass


def run_instant_worker(url: str, rows_a_reply: int) -> None:
    os.environ[BROKER_URL_VARIABLE] = url
    with patch(
        "tilewright.gpu_runner.fleet.worker.WorkerProcess", partial(InstantProcess, rows_a_reply)
    ):
        run_worker(TARGET.name)


@contextmanager
def fleet(workers: int, rows_a_reply: int) -> Iterator[Broker]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    broker = Broker.parse(url := f"redis://127.0.0.1:{port}")
    with ExitStack() as stack:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(server.terminate)
        wait_for_workers(broker, 0)
        for _ in range(workers):
            worker = multiprocessing.get_context("spawn").Process(
                None, run_instant_worker, args=(url, rows_a_reply)
            )
            worker.start()
            stack.callback(worker.kill)
        wait_for_workers(broker, workers)
        yield broker


def wait_for_workers(broker: Broker, count: int) -> None:
    for _ in range(1200):
        with suppress(BrokerError):
            if len(list_workers(broker)) == count:
                return
        time.sleep(0.1)
    raise SystemExit("The fleet did not start.")


def sample_plan(count: int) -> Plan:
    rng, instances = random.Random(0), dict[Instance, None]()
    while len(instances) < count:
        sizes = "x".join(str(rng.randrange(512, 8192, 64)) for _ in "mnk")
        problem = parse_problem(f"gemm:fp16:rcr:{sizes}")
        for config in rng.sample(FAMILY.configs(problem, TARGET), CONFIGS_PER_PROBLEM):
            instances[Instance(problem, FAMILY.name, config)] = None
    return Plan(EMPTY_PLAN.date, TARGET, tuple(instances)[:count])


def write_directly(plan: Plan, rows_a_reply: int, output: Path) -> None:
    with open_journal(output, plan, REQUIREMENTS.versions) as journal:
        for rows in InstantProcess(rows_a_reply).time_plan(plan.to_text(), Timeouts()):
            journal.append_rows(rows)


def median_cost(run: Callable[[Path], object], count: int) -> tuple[float, float]:
    """Return the wall seconds of the median run, and this process's CPU seconds in it."""
    costs = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            wall, cpu = time.perf_counter(), time.process_time()
            run(output := Path(scratch, "results.jsonl"))
            costs.append((time.perf_counter() - wall, time.process_time() - cpu))
            assert output.read_bytes().count(b"\n") == count
    return sorted(costs)[REPEATS // 2]


def redis_totals(broker: Broker) -> tuple[float, int]:
    info = broker.client.info()
    return info["used_cpu_sys"] + info["used_cpu_user"], info["total_net_input_bytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--instances", 8_000), ("--workers", 2), ("--rows-a-reply", 30)):
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    plan = sample_plan(count := arguments.instances)
    local_s, _ = median_cost(partial(write_directly, plan, arguments.rows_a_reply), count)
    with fleet(arguments.workers, arguments.rows_a_reply) as broker:
        before = redis_totals(broker)
        run = partial(run_on_fleet, broker, plan, requirements=REQUIREMENTS, timeouts=Timeouts())
        fleet_s, cpu_s = median_cost(run, count)
        pairs = zip(before, redis_totals(broker), strict=True)
        redis_s, traffic = ((after - start) / REPEATS for start, after in pairs)
    print(f"{count:,} instances, {arguments.workers} workers, median of {REPEATS}")
    print(f"Straight to the journal  {local_s:.2f} s")
    print(f"Through the fleet        {fleet_s:.2f} s ({fleet_s / local_s:.1f}x)")
    print(f"Overhead an instance     {1e6 * (fleet_s - local_s) / count:.0f} us")
    print(f"Coordinator's CPU        {cpu_s:.2f} s, or {count / cpu_s:,.0f} instances a second")
    print(f"Redis's CPU              {redis_s:.2f} s")
    print(f"Sent to Redis            {traffic / count:,.0f} bytes an instance")


if __name__ == "__main__":
    main()
