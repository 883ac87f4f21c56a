"""Tests runner processes that are killed, run out of disk or share a device.

They time a shell script, which is cheap and easy to make fail.
"""

import os
import resource
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import pytest

from tests.fleet.servers import wait_until
from tests.gpu_runner.cases import ROOT, plan_of, read_rows
from tests.gpu_runner.hip_double.install import install
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.kernels.compiler import build_kernel
from tilewright.gpu_runner.required_builds import builds_for
from tilewright.gpu_runner.supervision.supervisor import device_lock, lock_path

SETTINGS = """
[families.script]
kind = "program"
op = "gemm"
backends = ["cpu", "hip"]
dtypes = ["fp16"]
layouts = ["rcr"]
program = "sh"
arguments = ["bench.sh", "{x}"]
output = "json"
version = "1"
axes.x = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
"""
# From its fifth call on, it does what the file `trouble` says.
SCRIPT = """
echo "$1 ${HIP_VISIBLE_DEVICES:-0} $TILEWRIGHT_BROKER_URL" >> calls
[ "$(wc -l < calls)" -gt 4 ] && [ -e trouble ] && . ./trouble
echo '{"time_us": 5}'
"""
HANG = "setsid sleep 600 & echo $PPID $$ $! > pids.part; mv pids.part pids; wait"
INSTANCES = [Instance(Gemm(64, 64, 64), "script", Config.of({"x": x})) for x in range(10)]


class RunnerFolder:
    def __init__(self, folder, target="cpu", trouble=""):
        self.folder, self.output = folder, folder / "plan.results.jsonl"
        folder.mkdir(exist_ok=True)
        plan_of(BUILT_IN_TARGETS[target], INSTANCES).write(folder / "plan.json")
        for name, text in {"tilewright.toml": SETTINGS, "bench.sh": SCRIPT}.items():
            (folder / name).write_text(text)
        (folder / "trouble").write_text(trouble)

    def start(self, *flags, before=None, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "gpu_runner", "plan.json", *flags],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(ROOT), **environment},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=before,
        )

    def run(self, *flags, **options):
        process = self.start(*flags, **options)
        return process.communicate(timeout=300)[1], process.returncode

    def statuses(self):
        return [row["status"] for row in read_rows(self.output)] if self.output.exists() else []

    def calls(self):
        return [line.split() for line in (self.folder / "calls").read_text().splitlines()]

    def has_leftovers(self):
        return any(
            Path("/proc", pid).exists() for pid in (self.folder / "pids").read_text().split()
        )

    def check_that_a_rerun_times_the_rest(self):
        saved = len(self.statuses())
        for name in ("trouble", "calls"):
            (self.folder / name).unlink()
        assert self.run(TILEWRIGHT_BROKER_URL="secret")[1] == 0
        assert [call[1:] for call in self.calls()] == [["0"]] * (10 - saved)
        assert sorted(row["config"]["x"] for row in read_rows(self.output)) == list(range(10))
        assert set(self.statuses()) == {"ok"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_loses_nothing_and_leaves_nothing(tmp_path, number):
    runner = RunnerFolder(tmp_path, trouble=HANG)
    process = runner.start(before=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: (tmp_path / "pids").exists() and len(runner.statuses()) == 4)
    if number == signal.SIGTERM:  # a scheduler signals the children too
        os.kill(int((tmp_path / "pids").read_text().split()[0]), number)
    process.send_signal(number)
    message = process.communicate()[1]
    assert runner.statuses() == ["ok"] * 4
    if number == signal.SIGKILL:
        wait_until(lambda: not runner.has_leftovers())
        runner.check_that_a_rerun_times_the_rest()
    else:
        assert (process.returncode, "Stopped." in message, runner.has_leftovers()) == (
            1,
            True,
            False,
        )


def test_a_run_stops_when_its_minutes_are_up(tmp_path):
    runner = RunnerFolder(tmp_path, trouble=HANG)
    message, code = runner.run("--max-minutes", "0.05")
    assert (code, "Time is up" in message) == (0, True)
    assert runner.statuses() in [["ok"] * count for count in range(5)]


def test_a_full_disk_keeps_whole_lines(tmp_path):
    runner = RunnerFolder(tmp_path)
    message, code = runner.run(
        before=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    )
    assert (code, "Make room" in message, "Traceback" in message) == (1, True, False)
    assert 0 < len(runner.statuses()) < 10
    runner.check_that_a_rerun_times_the_rest()


def test_a_dead_device_stops_every_run_until_it_works(tmp_path):
    runner = RunnerFolder(tmp_path, trouble="echo 'error: no device'; exit 1")
    for _ in range(2):
        message, code = runner.run()
        assert (code, runner.statuses()) == (1, ["ok"] * 4)
        assert "has stopped working" in message
        assert "error: no device" in message


def test_a_run_waits_for_whoever_has_the_device(tmp_path):
    runner = RunnerFolder(tmp_path)
    with device_lock("cpu", pause=lambda: pytest.fail("the device is not free")):
        process = runner.start(TILEWRIGHT_HOME=str(tmp_path / "another"))
        assert "in use by another run" in process.stderr.readline()
        assert not (tmp_path / "calls").exists()
    process.communicate()
    assert runner.statuses() == ["ok"] * 10
    assert lock_path("cpu").stat().st_mode & 0o777 == 0o644


@pytest.mark.skipif(
    not (which("cc") and find_spec("hip") and find_spec("triton")),
    reason="the HIP double needs cc and the rocm extra",
)
def test_every_gpu_that_is_free_is_used(tmp_path):
    runner, rocm = RunnerFolder(tmp_path / "site", "gfx942"), install(tmp_path)
    # A GPU that has begun holds on until the other has too.
    wait = "while [ $(cut -d' ' -f2 calls | sort -u | wc -l) = 1 ]; do sleep 0.05; done"
    (runner.folder / "trouble").write_text(wait)
    (runner.folder / "bench.sh").write_text(SCRIPT.replace("-gt 4", "-gt 0"))
    plan_of(BUILT_IN_TARGETS["gfx942"], []).write(tmp_path / "no_kernels.json")
    for spec in builds_for([], "gfx942"):
        build_kernel(spec, "gfx942")
    with device_lock("0000:01:00.0", pause=lambda: pytest.fail("the device is not free")):
        message, code = runner.run(
            ROCM_PATH=str(rocm),
            LD_LIBRARY_PATH=str(rocm / "lib"),
            TRITON_INTERPRET="1",
            DOUBLE_ARCH="gfx942",
            DOUBLE_PROCESSORS="304",
            DOUBLE_GPUS="3",
            DOUBLE_PLAN=str(tmp_path / "no_kernels.json"),
        )
    assert (code, runner.statuses()) == (0, ["ok"] * 10), message
    assert {gpu for _, gpu in runner.calls()} == {"0", "2"}
    assert "GPU 1 (0000:01:00.0) is in use" in message
