"""The CPU kernels and SciPy's FFT, through the runner's own checks."""

import ctypes
import math
from unittest import mock

import numpy as np
import pytest

from tests.gpu_runner.cases import PRODUCTS, TRANSFORMS, error_over_tolerance, outcome_of, tiled
from tests.gpu_runner.faults import spoiling
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.status import Status
from tilewright.gpu_runner.backends.cpu import CpuBackend
from tilewright.gpu_runner.kernel import Kernel
from tilewright.gpu_runner.kernels.llvm import emitter
from tilewright.gpu_runner.operands.memory import DeviceMemory, HostMemory, fft_view
from tilewright.gpu_runner.problem_harness import ProblemHarness

_LIMIT_BYTES = 1 << 30


@pytest.fixture
def raw():
    return HostMemory(_LIMIT_BYTES)


@pytest.fixture
def backend(raw):
    backend = CpuBackend()
    backend.memory = DeviceMemory(raw, pool_bytes=1 << 16)
    return backend


def _scipy(fft):
    return Instance(fft, "vendor_scipy_fft", Config())


@pytest.mark.parametrize("key", PRODUCTS)
def test_kernels_match_numpy(backend, key):
    for split_k, axes in (
        (1, {}),
        (3, {}),
        (2, {"tile_m": 64}),
        (1, {"tile_n": 256, "tile_k": 256}),
    ):
        assert error_over_tolerance(backend, tiled(key, "cpu", split_k, **axes)) <= 1


@pytest.mark.parametrize("fft", TRANSFORMS, ids=lambda fft: fft.token)
def test_transforms_are_checked_and_timed(backend, fft):
    assert outcome_of(backend, _scipy(fft)).status is Status.OK


@pytest.mark.parametrize("value", [100.0, math.nan, math.inf])
@pytest.mark.parametrize(
    "instance",
    [tiled("gemm:fp32:rcr:19x37x150", "cpu"), _scipy(Fft.of((30,), batch=20, in_place=True))],
    ids=["product", "transform"],
)
def test_one_bad_element_is_caught_and_not_timed(backend, instance, value):
    backend.prepare = spoiling(backend.prepare, 701, value)
    outcome = outcome_of(backend, instance)
    assert (outcome.status, outcome.samples_us) == (Status.WRONG, ())


@pytest.mark.parametrize(
    "instance",
    [tiled(PRODUCTS[0], "cpu"), _scipy(Fft.of((30,))), _scipy(Fft.of((30,), in_place=True))],
    ids=["product", "transform", "in place"],
)
def test_a_kernel_that_writes_nothing_does_not_pass_on_the_previous_output(backend, instance):
    harness = ProblemHarness(backend, instance.problem)
    assert harness.check(backend.prepare(instance))[1]() <= harness.tolerance
    assert not harness.check(Kernel(lambda addresses: None))[1]() <= harness.tolerance


@pytest.mark.parametrize("length", [256, 2048, 20_000])
def test_a_transform_in_place_never_reads_an_earlier_output(backend, length):
    fft = Fft.of((length,), in_place=True)
    harness, kernel, largest = ProblemHarness(backend, fft), backend.prepare(_scipy(fft)), []

    def launch(addresses):
        largest.append(np.abs(fft_view(addresses["x"], fft.input, fft.dtype)).max())
        kernel.launch(addresses)

    harness.check(kernel)
    for _ in range(20):
        harness.sample(Kernel(launch), 8)
    assert max(largest) < 2


@pytest.mark.parametrize(
    ("instance", "status", "reason"),
    [
        (tiled("gemm:fp16:rcr:1000000x1000000x1000000", "cpu"), Status.SKIPPED, "GiB of memory"),
        (tiled(f"grouped_gemm:fp16:rcr:{2**62}+9x64x64", "cpu"), Status.SKIPPED, "memory"),
        (_scipy(Fft.of((2048,) * 3)), Status.SKIPPED, "GiB of memory"),
        (_scipy(Fft.of((8,), batch=2, idist=3)), Status.SKIPPED, "overlap"),
        (_scipy(parse_problem(f"{Fft.EXAMPLE}_CB")), Status.UNSUPPORTED, "callbacks"),
        (_scipy(Fft.of((8,), "fp16")), Status.UNSUPPORTED, "no kernel"),
        (tiled("gemm:fp16:rcr:8x8x8", "cpu", split_k=2), Status.UNSUPPORTED, "K steps"),
        (tiled("gemm:fp16:rcr:8x8x8", "hip"), Status.UNSUPPORTED, "no family"),
    ],
)
def test_what_cannot_run_is_refused_before_any_allocation(backend, raw, instance, status, reason):
    outcome = outcome_of(backend, instance)
    assert outcome.status is status
    assert reason in outcome.reason
    assert raw.free_bytes() == _LIMIT_BYTES


def test_object_code_is_cached_until_the_compilers_source_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    compiler = mock.Mock(wraps=emitter._compile)
    monkeypatch.setattr(emitter, "_compile", compiler)
    source = "define i32 @answer() { ret i32 42 }"
    for source_hash, compilations in (("old", 1), ("old", 1), ("new", 2)):
        monkeypatch.setattr(emitter, "source_hash", mock.Mock(return_value=source_hash))
        address = emitter.load_function("answer", source, vectorize=False)
        assert ctypes.CFUNCTYPE(ctypes.c_int)(address)() == 42
        assert compiler.call_count == compilations
