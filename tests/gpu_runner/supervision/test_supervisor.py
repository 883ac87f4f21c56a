"""Tests faults of kernels and of compilers, in real child processes."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.gpu_runner import faults
from tests.gpu_runner.cases import plan_of, tiled
from tests.gpu_runner.supervision.bad_builds import BadBuild, LoggedBuild
from tilewright.core.errors import TilewrightError
from tilewright.core.plans import read_plan
from tilewright.core.status import Status
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.processes.compile_pool import CompilePool
from tilewright.gpu_runner.runner import _last_good_if_runnable
from tilewright.gpu_runner.supervision.device_process import open_device_processes
from tilewright.gpu_runner.supervision.supervisor import supervise
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.gpu_runner.timing import Outcome, TimingUpdate


def instances(*splits, m=19):
    return [tiled(f"gemm:fp16:rcr:{m}x37x1000", "cpu", split_k) for split_k in splits]


def failures(batches):
    """Return how many instances were timed, and the failure of each other split."""
    results = [result for batch in batches for result in batch]
    assert len({instance for _, instance, _ in results}) == len(results)
    failed = {i.config.split_k: f"{o.status}: {o.reason}" for _, i, o in results if o.reason}
    return len(results) - len(failed), failed


class WorkingProcess:
    """A GPU's process on which everything works."""

    identity, device = "steady", type("Device", (), {"backend": "cuda"})
    providers = ()

    def start(self, on_poll): ...
    def close(self): ...

    def time_group(self, group, timeout_s, on_poll):
        return (
            TimingUpdate(position, Outcome(Status.OK, None, (1.0,)))
            for position in range(len(group))
        )


def test_a_fault_costs_one_instance():
    expected = {
        faults.ABORTS: "crashed: the process ended with SIGABRT",
        faults.HANGS: "timed_out: no answer in 5 s",
        faults.STRAYS: "crashed: the process ended with SIGSEGV",
        faults.EXHAUSTS: "crashed: MemoryError",
        faults.WRITES_NOTHING: "wrong: relative",
    }
    # Good instances come before and between the bad ones, and the last is bad.
    group = instances(*(split for pair in enumerate(expected, 1) for split in pair))
    with open_device_processes("cpu", faults.FaultyBackend) as processes:
        timed, failed = failures(supervise(processes, [group], lambda _: [], Timeouts(5)))
    assert (timed, list(failed)) == (5, list(expected))
    assert all(map(str.startswith, failed.values(), expected.values())), failed


def test_a_compilers_fault_costs_the_instances_of_its_build(tmp_path):
    behaviours = {3: "abort", 5: "hang", 7: "exhaust", 9: "refuse"}

    def jobs_of(group):
        return [
            BadBuild(tmp_path, behaviours.get(instance.config.split_k, "good"))
            for instance in group
        ]

    timeouts = Timeouts(build_timeout_s=6)
    timed, failed = failures(
        supervise([WorkingProcess()], [instances(*range(1, 11))], jobs_of, timeouts)
    )
    crashed = "crashed: the compiler crashed: the process ended with"
    assert timed == 6
    assert failed == {
        3: f"{crashed} SIGABRT: LLVM ERROR: out of luck",
        5: "timed_out: the compiler hung: no answer in 6 s",
        7: f"{crashed} SIGKILL (out of memory?)",
        9: "unsupported: it does not compile: line 3: no such name",
    }
    assert int((tmp_path / "good").read_text()) == min(os.nice(0) + 10, 19)


def test_what_is_built_is_timed_while_the_rest_compiles(tmp_path):
    slow, ready = instances(1, m=8), instances(2)

    def jobs_of(group):
        return [BadBuild(tmp_path, "wait")] * (group == slow)

    batches = supervise([WorkingProcess()], [slow, ready], jobs_of, Timeouts(timeout_s=0.001))
    assert [instance for _, instance, _ in next(batches)] == ready
    (tmp_path / "go").touch()
    assert failures(batches) == (1, {})


def test_builds_start_while_the_rest_are_listed(tmp_path):
    first, second = instances(1, m=8), instances(2)
    build, deadline = BadBuild(tmp_path, "good"), time.monotonic() + 60

    def jobs_of(group):
        while group == second and not build.is_built():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return [build]

    assert failures(supervise([WorkingProcess()], [first, second], jobs_of, Timeouts())) == (2, {})


def test_siblings_are_built_in_a_row_and_a_slow_build_starts_early(tmp_path):
    logged = [LoggedBuild(tmp_path / "log", name) for name in ("a1", "b1", "a2", "c1", "b2")]

    def jobs():
        yield from logged
        yield LoggedBuild(tmp_path / "log", "slow", cost=3.5)
        (tmp_path / "go").touch()

    with CompilePool(1, 60) as pool:
        pool.submit(BadBuild(tmp_path, "wait"))
        assert [failure for _, failure in pool.run_all(jobs())] == [None] * 6
    assert (tmp_path / "log").read_text().split() == ["a1", "a2", "b1", "b2", "slow", "c1"]


def test_a_full_disk_is_no_fault_of_the_build(tmp_path):
    with (
        CompilePool(1, 60) as pool,
        pytest.raises(TilewrightError, match=r"No space.*Make room"),
    ):
        pool.submit(BadBuild(tmp_path, "fill")).result()


@pytest.mark.parametrize(
    ("family", "is_usable"), [("cpu_splitk", True), ("triton_splitk", False), ("unknown", False)]
)
def test_the_plans_last_good_instance_counts_only_if_it_runs_here(tmp_path, family, is_usable):
    instance = replace(*instances(1), family=family)
    plan = plan_of(BUILT_IN_TARGETS["cpu"], [])
    replace(plan, last_good_instance=instance).write(path := tmp_path / "plan.json")
    device = SimpleNamespace(versions={"cpu_splitk": "1"})
    usable = _last_good_if_runnable(read_plan(path), FamilyRegistry(None), device)
    assert usable == (instance if is_usable else None)
