"""The arithmetic of the Triton kernels, in Triton's interpreter, against NumPy."""

import math
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import pytest

from tests.gpu_runner.cases import FP8_GEMM, ONE_OF_EACH_OP, PRODUCTS, TRANSFORMS, tiled
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.fft import Fft
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernels import triton_launches

pytest.importorskip("triton")

LAYOUTS = ("rr", "rc", "cr", "cc")


@pytest.fixture(scope="module")
def check():
    """Runs in another process: once Triton is imported to interpret, it cannot compile."""
    work = import_module("tests.gpu_runner.interpreted_backend").check
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            pool.submit(int).result()
        yield lambda *arguments, **options: pool.submit(work, *arguments, **options).result()


@pytest.mark.parametrize("split_k", [1, 2])
@pytest.mark.parametrize("key", PRODUCTS)
def test_kernels_match_numpy(check, key, split_k):
    assert check(tiled(key, "hip", split_k)) <= 1


@pytest.mark.parametrize("key", ONE_OF_EACH_OP)
def test_64_bit_builds_match_numpy(check, key):
    assert check(tiled(key, "hip", split_k=3), wide=True) <= 1


@pytest.mark.parametrize(
    ("key", "axes", "kernel"),
    [
        *((f"gemm:fp16:{ab}r:24x72x152", {"split_k": 2}, "described") for ab in LAYOUTS),
        *((f"gemm:bf16:{ab}r:24x72x152", {"tile_n": 64}, "described") for ab in LAYOUTS),
        ("gemm:fp16:rcc:19x37x152", {"split_k": 3}, "described"),
        ("gemm:fp16:rcr:8513x8x8", {"tile_m": 64, "tile_n": 128}, "persistent"),
        ("gemm:fp16:rcr:19x37x150", {}, "splitk"),
        ("gemm:fp16:rcr:24x72x152:batch=2", {}, "splitk"),
    ],
)
def test_hopper_uses_descriptors_where_it_can(check, key, axes, kernel):
    instance = tiled(key, "cuda", **axes)
    assert triton_launches(instance, "sm_90").launches[0].build.function == f"{kernel}_gemm"
    assert check(instance, "sm_90") <= 1


def test_gfx942_takes_fp8_in_its_own_encoding(check):
    assert check(tiled(FP8_GEMM, "hip"), "gfx942") <= 1


def test_tiles_past_one_band_of_rows_are_all_written(check):
    assert check(tiled("gemm:fp16:rcr:150x40x8", "hip")) <= 1


def test_a_group_is_found_past_the_first_scan_of_the_table(check):
    problem = GroupedGemm.of_experts([1 + index % 3 for index in range(127)] + [17, 2, 33], 4, 8)
    assert check(tiled(problem.key, "hip")) <= 1


@pytest.mark.parametrize("key", PRODUCTS)
def test_the_reference_on_the_device_accepts_the_cpu_kernels(check, key):
    assert check(tiled(key, "cpu"), checks_on_device=True) <= 1


@pytest.mark.parametrize("fft", TRANSFORMS, ids=lambda fft: fft.token)
def test_the_transform_check_on_the_device_accepts_scipy(check, fft):
    assert check(Instance(fft, "vendor_scipy_fft", Config()), checks_on_device=True) <= 1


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
    assert check(instance, checks_on_device=True, spoil=(701, value)) > 1
