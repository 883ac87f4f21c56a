"""Tests the runner from a checkout that is not installed, with only NumPy and one back end."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.gpu_runner.cases import ROOT, plan_of, read_rows, tiled
from tilewright.core.targets import BUILT_IN_TARGETS

SUBMIT = """
import sys
from pathlib import Path
from tilewright.core.plans import read_plan
from tilewright.gpu_runner.batch_jobs import BatchSubmitter
from tilewright.gpu_runner.timeouts import Timeouts

folder = Path(sys.argv[1])
plan = read_plan(folder / "plan.json")
BatchSubmitter(["sh"], folder).run(plan, folder / "out.jsonl", Timeouts())
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Run Python at the checkout's root, in an environment with only NumPy and llvmlite."""
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    [site_packages] = folder.glob("lib/python*/site-packages")
    for pattern in ("numpy*", "llvmlite*"):
        for package in Path(sysconfig.get_path("platlib")).glob(pattern):
            (site_packages / package.name).symlink_to(package)

    def run(*arguments):
        command, environment = [folder / "bin/python", *arguments], os.environ | {"PYTHONPATH": ""}
        process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run


@pytest.mark.parametrize(
    "command",
    ["gpu_runner", "gpu_runner.fleet", "gpu_runner.self_test", "gpu_runner.launcher README.md"],
)
def test_every_entry_point_starts(bare_python, command):
    assert bare_python("-m", *command.split(), "--help").startswith("usage: ")


def test_a_batch_job_and_its_children_find_the_package_from_another_folder(bare_python, tmp_path):
    plan = plan_of(BUILT_IN_TARGETS["cpu"], [tiled("gemm:fp32:rcr:8x8x200", "cpu")])
    plan.write(tmp_path / "plan.json")
    settings = '[families.mine]\nkind = "triton"\ndescription = "unused.py"\n'
    (tmp_path / "tilewright.toml").write_text(settings)
    bare_python("-c", SUBMIT, tmp_path)
    assert [row["status"] for row in read_rows(tmp_path / "out.jsonl")] == ["ok"]
