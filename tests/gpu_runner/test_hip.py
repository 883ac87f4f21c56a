"""The real hip-python bindings and the real runner, against a C double of AMD's libraries."""

import shutil
from dataclasses import replace
from importlib.util import find_spec

import pytest

from tests.gpu_runner.cases import ONE_OF_EACH_OP, TRANSFORMS, plan_of, python, read_rows, tiled
from tests.gpu_runner.hip_double.install import hip_python_release, install
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.backends.base import GPU_CANARY
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.kernels.compiler import build_kernel
from tilewright.gpu_runner.required_builds import builds_for

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="the HIP double needs a C compiler, cc"),
    pytest.mark.skipif(
        not (find_spec("hip") and find_spec("triton")),
        reason="needs hip-python and Triton, from the rocm extra",
    ),
]

GEMM = ONE_OF_EACH_OP[0]


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    return install(tmp_path_factory.mktemp("rocm"))


@pytest.fixture
def run(rocm, tmp_path):
    """Runs a plan on a double that reports `arch`. Returns the process and each instance's row."""

    def run(target, instances, arch="gfx942", processors=304, drops="", shared_kib=64):
        plan, output = tmp_path / "plan.json", tmp_path / "results.jsonl"
        plan_of(BUILT_IN_TARGETS[target], instances).write(plan)
        for spec in builds_for(instances) if instances else ():
            build_kernel(spec, arch)  # here, since a process that interprets cannot compile
        process = python(
            *("-m", "gpu_runner", plan, "-o", output),
            ROCM_PATH=str(rocm),
            LD_LIBRARY_PATH=str(rocm / "lib"),
            TRITON_INTERPRET="1",
            DOUBLE_ARCH=arch,
            DOUBLE_PROCESSORS=str(processors),
            DOUBLE_PLAN=str(plan),
            DOUBLE_DROPS=drops,
            DOUBLE_SHARED_KIB=str(shared_kib),
        )
        rows = (
            {Instance.from_json(row): row for row in read_rows(output)} if output.exists() else {}
        )
        return process, [rows[instance] for instance in instances] if rows else []

    return run


def solution(problem, index):
    return Instance(parse_problem(problem), "vendor_hipblaslt", Config.of({"solution": index}))


def test_every_family_passes_its_checks(run):
    blas = (GEMM, "gemm:fp16:crr:5x6x7:batch=3", "gemm:fp16:rrc:5x6x7")
    instances = [
        *(tiled(key, "hip", split_k=1 + (key == GEMM)) for key in ONE_OF_EACH_OP),
        *(Instance(parse_problem(key), "vendor_hipblas", Config()) for key in blas),
        *(Instance(fft, "vendor_hipfft", Config()) for fft in TRANSFORMS),
    ]
    if hip_python_release() >= 10:
        instances[1:1] = [solution(key, "default") for key in blas]
        instances.insert(1, solution("gemm:fp8:rcr:5x6x32:bias:scaling=rowwise", "602"))
    version = "6.4.1" if hip_python_release() < 7 else "7.2.1"
    process, rows = run("gfx942", instances)
    assert [row["error"] for row in rows] == [None] * len(instances), process.stderr
    assert {(row["status"], row["arch"], row["cu_count"], row["driver"]) for row in rows} == {
        ("ok", "gfx942", 304, f"HIP {version}")
    }
    assert (rows[0]["occupancy"], rows[-1]["version"]) == (6, f"hipfft-hip-{version}")
    # The clock and the empty kernel are left out of a time. The first instance has two launches.
    assert [row["time_us"] for row in rows] == [4000] + [2000] * (len(rows) - 1)


def test_failures_are_recorded_with_their_reasons(run):
    # The canary's build, which every run compiles anyway, needs 32 KiB of shared memory.
    large_tile = replace(GPU_CANARY.instance, problem=parse_problem("gemm:fp16:rcr:16x16x64"))
    transposed = Instance(Fft.of((8, 12), istride=(1, 8)), "vendor_hipfft", Config())
    unlisted = "does not list this solution" if hip_python_release() >= 10 else "10 or later"
    expected = {
        tiled(GEMM, "hip", split_k=2): ("wrong", "relative error inf"),
        tiled("gemm:fp16:rcr:9001x9001x9001", "hip"): ("skipped", "GiB of memory"),
        large_tile: ("unsupported", "bytes of shared memory"),
        transposed: ("unsupported", "stride"),
        solution("gemm:fp16:rcr:5x7x8", "602"): ("unsupported", unlisted),
        Instance(Fft.of((13,)), "vendor_hipfft", Config()): ("unsupported", "no plan"),
    }
    process, rows = run("gfx942", list(expected), drops="sum_slices", shared_kib=24)
    assert process.returncode == 0, process.stderr
    for row, (status, reason) in zip(rows, expected.values(), strict=True):
        assert (row["status"], row["time_us"]) == (status, None)
        assert reason in row["error"]


def test_a_problems_solutions_are_listed_by_the_library(rocm, monkeypatch):
    if hip_python_release() < 10:
        pytest.skip("hipBLASLt needs hip-python 10")
    double = {"DOUBLE_ARCH": "gfx942", "DOUBLE_PROCESSORS": "304", "ROCM_PATH": rocm}
    for name, value in (double | {"LD_LIBRARY_PATH": rocm / "lib"}).items():
        monkeypatch.setenv(name, str(value))
    family, gemm = FamilyRegistry(None)["vendor_hipblaslt"], parse_problem("gemm:bf16:rcr:5x6x7")
    listed = family.configs(gemm, BUILT_IN_TARGETS["gfx942"])
    assert [config.axes["solution"] for config in listed] == ["default", "600", "601", "602"]
    assert family.baseline_configs(gemm, BUILT_IN_TARGETS["gfx942"]) == listed[:1]
    with pytest.raises(TilewrightError, match="a GPU of gfx950 on this machine"):
        family.configs(gemm, BUILT_IN_TARGETS["gfx950"])


def test_gfx1201_reports_pairs_of_cus(run):
    process, rows = run("gfx1201", [tiled(GEMM, "hip")], arch="gfx1201", processors=32)
    found = [(row["status"], row["cu_count"], row["occupancy"]) for row in rows]
    assert found == [("ok", 64, 3)], process.stderr


@pytest.mark.parametrize(("arch", "cause"), [("gfx942", "gfx942_80"), ("", "hipErrorNoDevice")])
def test_a_device_that_is_not_the_target_is_refused(run, tmp_path, arch, cause):
    process, _ = run("gfx942", [], arch=arch, processors=80)
    assert process.returncode == 1
    assert cause in process.stderr
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "results.jsonl").exists()


def test_gfx1201s_occupancy_is_halved_for_registers_but_not_for_lds(rocm):
    script = (
        "from tilewright.gpu_runner.drivers.hip import HipDriver, hip\n"
        "occupancy, function = HipDriver().occupancy, hip.ihipModuleSymbol_t.fromObj(8)\n"
        "print(*(occupancy(function, 128, kib << 10) for kib in (0, 16, 32, 64)))"
    )
    double = {"DOUBLE_ARCH": "gfx1201", "DOUBLE_PROCESSORS": "32"}
    process = python("-c", script, ROCM_PATH=rocm, LD_LIBRARY_PATH=rocm / "lib", **double)
    assert process.stdout.split() == ["3", "3", "2", "1"], process.stderr


def test_a_runtime_that_cannot_load_is_explained_in_the_loaders_words(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libamdhip64.so").write_text("Not a shared library. " * 9)
    script = "from tilewright.gpu_runner.drivers.hip import identities; identities()"
    process = python("-c", script, ROCM_PATH=tmp_path, LD_LIBRARY_PATH=tmp_path / "lib")
    message = process.stderr.splitlines()[-1]
    assert "invalid ELF header" in message
    assert "LD_LIBRARY_PATH" in message
    assert "b'" not in message


def test_hipblas_is_not_called_through_the_bindings_of_another_rocm(rocm):
    script = (
        "from hip import hipblas\n"
        "from tilewright.gpu_runner.vendors import amd, base\n"
        "hipblas.hipblasGemmEx_v2 = None\n"  # which only hip-python 6 has
        "print(base.load_library(amd.Hipblas, None, '7.2.1').reason)\n"
        "del hipblas.hipblasGemmEx_v2\n"
        "print(base.load_library(amd.Hipblas, None, '6.4.1').reason)"
    )
    process = python("-c", script, ROCM_PATH=rocm, LD_LIBRARY_PATH=rocm / "lib")
    too_old, too_new = process.stdout.splitlines()
    assert "HIP 7.2.1 needs hip-python 7 or later" in too_old
    assert "HIP 6.4.1 needs hip-python 6.4" in too_new
