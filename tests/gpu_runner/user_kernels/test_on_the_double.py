"""Tests users' kernels from plan to results, with the real runner on a fake HIP runtime."""

import shutil
from importlib.util import find_spec
from unittest import mock

import pytest

from tests.gpu_runner.cases import plan_of, python, read_rows
from tests.gpu_runner.hip_double.host_kernels import binary_of
from tests.gpu_runner.hip_double.install import install
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.kernels.compiler import cached_code_object
from tilewright.gpu_runner.settings_file import SettingsFile

pytestmark = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("c++") and find_spec("hip") and find_spec("triton")),
    reason="needs cc and c++, and hip-python and Triton from the rocm extra",
)

TARGET = BUILT_IN_TARGETS["gfx942"]


def blockscale(family="blockscale", sizes="19x133x300", **axes):
    config = {"tile_m": 32, "tile_n": 128, "tile_k": 128, "warps": 4, "stages": 2, "split_k": 1}
    problem = parse_problem(f"gemm:fp8:rcr:{sizes}:scaling=block")
    return Instance(problem, family, Config.of(config | axes))


def tiled(**axes):
    config = {"tile_m": 16, "tile_n": 32, "tile_k": 16, "per_thread": 2, "split_k": 1}
    return Instance(parse_problem("gemm:fp32:rcr:19x37x50"), "tiled", Config.of(config | axes))


def varied(mistake):
    # Its rows are too long for all to be compared, and "one_nan" is in a column that is not.
    problem = parse_problem("gemm:int8:rcc:2x290x40:batch=2:out=fp32:bias")
    return Instance(problem, "varied", Config.of({"tile_k": 32, "split_k": 2, "mistake": mistake}))


RIGHT = [blockscale(), blockscale(split_k=3), tiled(), tiled(split_k=4), varied("none")]
FAILING = {
    varied("sign"): ("wrong", "relative error 2,"),
    varied("one_nan"): ("wrong", "relative error inf"),
    varied("raises"): ("unsupported", "varied.py, line "),
    blockscale(warps=8): ("unsupported", "does not allow this config"),
    blockscale(tile_m=48): ("unsupported", "tile_m 48 is not one of"),
}


@pytest.fixture(scope="module")
def rows(module_project, tmp_path_factory):
    rocm = install(tmp_path_factory.mktemp("rocm"))
    providers = FamilyRegistry(SettingsFile.read(module_project / "tilewright.toml")).providers
    # A process that interprets cannot compile, and the double's hiprtc only has a version.
    with mock.patch.object(type(providers["tiled"]), "compiler", return_value="hiprtc-9.0"):
        for job, call in providers["tiled"].builds(tiled(), TARGET).items():
            cached_code_object(
                job.key, TARGET.arch, lambda call=call: binary_of(providers["tiled"], call)
            )
        for instance in RIGHT:
            for job in providers[instance.family].jobs([instance], TARGET):
                if not job.is_built():
                    job.run()
    plan, output = module_project / "plan.json", module_project / "results.jsonl"
    plan_of(TARGET, [*RIGHT, *FAILING]).write(plan)
    process = python(
        *("-m", "gpu_runner", plan, "-o", output),
        TILEWRIGHT_HOME=str(module_project),
        ROCM_PATH=str(rocm),
        LD_LIBRARY_PATH=str(rocm / "lib"),
        TRITON_INTERPRET="1",
        DOUBLE_ARCH="gfx942",
        DOUBLE_PROCESSORS="304",
        DOUBLE_PLAN=str(plan),
    )
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr
    return {Instance.from_json(row): row for row in read_rows(output)}


def test_right_kernels_are_checked_and_timed_cold(rows):
    assert [rows[instance]["error"] for instance in RIGHT] == [None] * len(RIGHT)
    assert {(rows[instance]["status"], rows[instance]["method"]) for instance in RIGHT} == {
        ("ok", "cold")
    }
    assert 0 < rows[blockscale()]["rel_error"] < 2**-8


def test_a_version_is_the_compiler_and_the_source(rows, module_project):
    providers = FamilyRegistry(SettingsFile.read(module_project / "tilewright.toml")).providers
    assert rows[tiled()]["version"] == f"hiprtc-9.0+{providers['tiled'].fingerprint}"
    assert rows[blockscale()]["version"] == providers["blockscale"].version("hip")


@pytest.mark.parametrize("instance", FAILING, ids=lambda instance: instance.config.key)
def test_a_mistake_is_a_failure_with_its_reason(rows, instance):
    status, reason = FAILING[instance]
    assert (rows[instance]["status"], rows[instance]["time_us"]) == (status, None)
    assert reason in rows[instance]["error"]
