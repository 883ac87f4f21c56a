"""The arithmetic of the Triton kernels, in Triton's interpreter, against NumPy."""

import math
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import pytest

from tests.gpu_runner.cases import (
    EPILOGUES,
    FP8_GEMM,
    GEMM_OPTIONS,
    HOPPER_GEMMS,
    ONE_OF_EACH_OP,
    PERSISTENT_AXES,
    PRODUCTS,
    TRANSFORMS,
    tiled,
)
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.fft import Fft
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernels import triton_launches

tl = pytest.importorskip("triton.language")

pytestmark = pytest.mark.xdist_group("interpreter")


@pytest.fixture(scope="module")
def check():
    """Runs checks in another process, since Triton cannot both interpret and compile."""
    work = import_module("tests.gpu_runner.interpreted_backend").check
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            pool.submit(int).result()
        yield lambda *arguments, **options: pool.submit(work, *arguments, **options).result()


@pytest.mark.parametrize("split_k", [1, 2])
@pytest.mark.parametrize("key", PRODUCTS)
def test_kernels_match_numpy(check, key, split_k):
    assert check(tiled(key, "hip", split_k)).error <= 1


@pytest.mark.parametrize("key", EPILOGUES)
def test_scales_and_bias_match_numpy_and_the_reference_on_the_device(check, key):
    assert check(tiled(key, "cuda", tile_n=128), "sm_90").error <= 1
    assert check(tiled(key, "hip", split_k=2, tile_n=128), checks_on_device=True).error <= 1


@pytest.mark.parametrize("key", ONE_OF_EACH_OP)
def test_64_bit_builds_match_numpy(check, key):
    error, builds = check(tiled(key, "hip", split_k=3), constants={"tiles._LARGEST_TILE": 2**31})
    assert error <= 1
    assert ("WIDE", True) in builds[0].constants


def test_too_many_workgroups_to_divide_in_fp32_are_numbered_in_64_bits(check):
    instance = tiled(ONE_OF_EACH_OP[0], "hip", split_k=3, xcds=8)
    error, builds = check(instance, constants={"tiles.MAX_NARROW_GROUPS": 11})
    assert error <= 1
    assert ("WIDE", True) in builds[0].constants


@pytest.mark.parametrize(("key", "axes", "kernel"), HOPPER_GEMMS)
def test_hopper_uses_descriptors_where_it_can(check, key, axes, kernel):
    error, builds = check(tiled(key, "cuda", **axes), "sm_90")
    assert error <= 1
    assert builds[0].function == f"{kernel}_gemm"


@pytest.mark.parametrize(("key", "axes"), GEMM_OPTIONS)
def test_two_blocks_and_each_reduction_match_numpy(check, key, axes):
    error, builds = check(tiled(key, "hip", **axes), launches=2)
    assert error <= 1
    assert len(builds) == 1 + ("split_k" in axes and "fused_reduction" not in axes)


@pytest.mark.parametrize("axes", PERSISTENT_AXES)
def test_hopper_persists_when_there_are_more_large_tiles_than_cus(check, axes):
    instance = tiled(f"gemm:fp16:rcr:{axes['tile_m'] + 9}x264x72", "cuda", **axes)
    assert triton_launches(instance, "sm_90").launches[0].build.function == "described_gemm"
    error, builds = check(instance, "sm_90", constants={"gemm_sm_90._MAX_CUS": 3})
    assert error <= 1
    assert builds[0].function == "persistent_gemm"


def test_gfx942_takes_fp8_in_its_own_encoding(check):
    assert check(tiled(FP8_GEMM, "hip"), "gfx942").error <= 1


def test_tiles_past_one_band_of_rows_are_all_written(check):
    assert check(tiled("gemm:fp16:rcr:150x40x8", "hip")).error <= 1


@pytest.mark.parametrize(("group_m", "xcds"), [(1, 8), (4, 6)])
def test_every_order_of_tiles_covers_the_output(check, group_m, xcds):
    instance = tiled("gemm:fp16:rcr:19x40x130", "hip", 2, tile_m=4, group_m=group_m, xcds=xcds)
    assert check(instance).error <= 1


def test_a_group_is_found_past_the_first_scan_of_the_table(check):
    problem = GroupedGemm.of_experts([1 + index % 3 for index in range(7)] + [17, 2, 33], 4, 8)
    assert (
        check(tiled(problem.key, "hip"), constants={"grouped_gemm.SCAN": tl.constexpr(4)}).error
        <= 1
    )


@pytest.mark.parametrize("key", PRODUCTS)
def test_the_reference_on_the_device_accepts_the_cpu_kernels(check, key):
    assert check(tiled(key, "cpu"), checks_on_device=True).error <= 1


@pytest.mark.parametrize("fft", TRANSFORMS, ids=lambda fft: fft.token)
def test_the_transform_check_on_the_device_accepts_scipy(check, fft):
    assert check(Instance(fft, "vendor_scipy_fft", Config()), checks_on_device=True).error <= 1


@pytest.mark.parametrize("value", [100.0, math.nan])
@pytest.mark.parametrize(
    "instance",
    [
        tiled("gemm:fp32:rcr:19x37x150", "cpu"),
        Instance(Fft.of((30,), batch=20), "vendor_scipy_fft", Config()),
    ],
    ids=["product", "transform"],
)
def test_the_checks_on_the_device_catch_one_bad_element(check, instance, value):
    assert check(instance, checks_on_device=True, spoil=(701, value)).error > 1
