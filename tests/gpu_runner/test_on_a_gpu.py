"""The driver, the built-in kernels and the vendor's libraries, on this machine's real GPU.

It needs only pytest, NumPy, Triton and the driver's bindings: `pytest -m gpu` on this file.
"""

import time
from dataclasses import replace

import numpy as np
import pytest

from tests.gpu_runner import faults
from tests.gpu_runner.cases import (
    EPILOGUES,
    GEMM_OPTIONS,
    HOPPER_GEMMS,
    PERSISTENT_AXES,
    PRODUCTS,
    TRANSFORMS,
    outcome_of,
    tiled,
)
from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.gemm_tiles import extra_block
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.status import Status
from tilewright.core.targets import target_of_device
from tilewright.gpu_runner import self_test
from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.devices import local_device
from tilewright.gpu_runner.drivers import identities
from tilewright.gpu_runner.kernel import CannotRun, Kernel, Skipped
from tilewright.gpu_runner.kernels import triton_launches
from tilewright.gpu_runner.kernels.compiler import Compilation, build_all
from tilewright.gpu_runner.kernels.triton.delay import delay
from tilewright.gpu_runner.problem_harness import ProblemHarness
from tilewright.gpu_runner.required_builds import builds_for
from tilewright.gpu_runner.supervision.device_process import open_device_processes
from tilewright.gpu_runner.supervision.supervisor import supervise
from tilewright.gpu_runner.timeouts import Timeouts

# One worker runs them all, since timings need the GPU to themselves.
pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]

LARGE_TILE = {"tile_m": 128, "tile_n": 128, "warps": 8}


@pytest.fixture(scope="module")
def backend():
    device, errors = local_device()
    assert device.backend != "cpu", errors
    backend = open_backend(device.backend)
    backend.start()
    return backend


def _triton(backend, key, split_k=1, **axes):
    return tiled(key, backend.device.backend, split_k, **axes)


def _vendor(backend, problem):
    prefix = {"cuda": "cu", "hip": "hip"}[backend.device.backend]
    return Instance(problem, f"vendor_{prefix}{'fft' if problem.op == 'fft' else 'blas'}", Config())


def _passed(backend, instance):
    outcome = outcome_of(backend, instance)
    assert outcome.status is Status.OK, outcome.reason
    assert min(outcome.samples_us) > 0
    return outcome


def test_the_driver_describes_the_device(backend):
    gpu, ids = backend.driver.gpu, identities(backend.device.backend)
    assert gpu.name and gpu.arch.startswith(("sm_", "gfx"))
    assert gpu.cu_count > 0 and gpu.shared_bytes >= 32 << 10
    assert 0 < backend.driver.free_bytes() <= gpu.memory_bytes
    assert len(set(ids)) == len(ids) >= 1


def test_bytes_are_filled_copied_and_read_back(backend):
    driver, sent = backend.driver, np.arange(256, dtype=np.uint8)
    received, address = np.zeros(1024, np.uint8), driver.allocate(1024)
    driver.fill(address, 7, 1024)
    driver.upload(address, sent.ctypes.data, 256)
    driver.copy(address + 512, address, 256)
    driver.download(received.ctypes.data, address, 1024)
    driver.free(address)
    assert received.tolist() == [*range(256), *[7] * 256] * 2


def test_running_out_of_memory_skips_a_problem_and_leaves_the_device_usable(backend):
    with pytest.raises(Skipped, match="out of memory"):
        backend.driver.allocate(4 * backend.device.memory_bytes)
    huge = _triton(backend, "gemm:fp16:rcr:1000000x1000000x64")
    assert outcome_of(backend, huge).status is Status.SKIPPED
    _passed(backend, _triton(backend, PRODUCTS[0]))


def test_events_measure_the_work_between_them(backend):
    driver, flag = backend.driver, {"flag": backend.memory.table("flag", np.zeros(2, np.int32))}
    start, stop, elapsed_us = driver.event(), driver.event(), []
    for polls in (100_000, 400_000):
        kernel = backend.launcher.prepare([delay(polls, backend.device.arch)])
        driver.record(start)
        kernel.launch(flag)
        driver.record(stop)
        assert not driver.is_complete(stop)
        elapsed_us.append(driver.elapsed_us(start, stop))
        assert driver.is_complete(stop)
    assert 2 < elapsed_us[1] / elapsed_us[0] < 8


@pytest.mark.parametrize("split_k", [1, 3])
@pytest.mark.parametrize("key", [*PRODUCTS, *EPILOGUES])
def test_each_triton_family_is_checked_and_timed(backend, key, split_k):
    assert _passed(backend, _triton(backend, key, split_k)).occupancy >= 1


@pytest.mark.parametrize(("key", "axes"), GEMM_OPTIONS)
def test_two_blocks_and_each_reduction_are_checked_and_timed(backend, key, axes):
    _passed(backend, _triton(backend, key, **axes))


def test_a_fused_reduction_gives_the_same_bits_however_its_workgroups_race(backend):
    # There are several times more workgroups than can be resident, and the workspace starts as NaN.
    instance = _triton(backend, "gemm:fp16:rcr:512x512x2048:out=fp32", 16, fused_reduction=1)
    harness, kernel = ProblemHarness(backend, instance.problem), backend.prepare(instance)
    addresses, outputs = {}, set()

    def launch(given):
        addresses.update(given)
        kernel.launch(given)

    for _ in range(50):
        assert harness.check(replace(kernel, launch=launch))[1]() <= harness.tolerance
        outputs.add(backend.memory.read(addresses["c"], 512 * 512, "fp32").tobytes())
    assert len(outputs) == 1


def test_over_a_million_workgroups_are_numbered_exactly(backend):
    for batch in (1 << 20, 3_000_000):  # the most that `divide` takes in fp32, and more
        _passed(backend, _triton(backend, f"gemm:fp16:rcr:1x1x1:batch={batch}"))


@pytest.mark.parametrize(
    ("key", "axes", "kernel"),
    [
        *HOPPER_GEMMS,
        *(("gemm:fp16:rcr:4000x2056x520", axes, "persistent") for axes in PERSISTENT_AXES),
    ],
)
def test_hoppers_kernels_are_checked_and_timed(backend, key, axes, kernel):
    if backend.device.arch != "sm_90":
        pytest.skip("needs an sm_90 GPU")
    instance = _triton(backend, key, **axes)
    assert triton_launches(instance, "sm_90").launches[0].build.function == f"{kernel}_gemm"
    _passed(backend, instance)


@pytest.mark.parametrize(
    ("key", "split_k"),
    [("fp16:rcr:333x520x1048", 2), ("bf16:crc:3280x2520x200", 1), ("fp16:rrr:70x99x515", 2)],
)
def test_every_sampled_tile_of_two_blocks_is_checked_and_timed(backend, key, split_k):
    device, problem = backend.device, parse_problem(f"gemm:{key}")
    target = target_of_device(device.name, device.arch, device.cu_count)
    configs = BUILT_IN_FAMILIES["triton_splitk"].configs(problem, target)
    chosen = [c for c in configs if c.split_k == split_k and any(map(extra_block, c.tile))]
    instances = [Instance(problem, "triton_splitk", config) for config in chosen]
    build_all(
        [Compilation(b, device.arch) for b in builds_for(instances, device.arch)], device.arch
    )
    assert [_passed(backend, instance) for instance in instances]


def test_an_output_over_2_gib_is_addressed_in_64_bits(backend):
    if backend.device.memory_bytes < 15 << 30:
        pytest.skip("needs 15 GiB of device memory")
    _passed(backend, _triton(backend, "gemm:fp16:rcr:33000x33000x64", **LARGE_TILE))


@pytest.mark.parametrize("sizes", ["33x17x130", "64x48x256:batch=3"])
@pytest.mark.parametrize("variant", ["fp16:rcr", "fp16:rrc", "bf16:crr", "bf16:ccc", "fp32:rrr"])
def test_the_vendors_blas_is_checked_and_timed(backend, variant, sizes):
    _passed(backend, _vendor(backend, parse_problem(f"gemm:{variant}:{sizes}")))


@pytest.mark.parametrize(
    "fft", [*TRANSFORMS, Fft.of((1 << 22,)), Fft.of((10_007,), batch=5)], ids=lambda fft: fft.token
)
def test_the_vendors_fft_is_checked_and_timed(backend, fft):
    _passed(backend, _vendor(backend, fft))


@pytest.mark.parametrize("byte", [0x50, 0xFF], ids=["large", "nan"])
@pytest.mark.parametrize(
    "problem", [parse_problem("gemm:fp32:rcr:300x200x64"), Fft.of((4096,))], ids=["gemm", "fft"]
)
def test_one_wrong_element_fails_the_check(backend, problem, byte):
    harness, kernel = ProblemHarness(backend, problem), backend.prepare(_vendor(backend, problem))

    def launch(addresses):
        kernel.launch(addresses)
        backend.driver.fill(addresses["c"] + 4 * 701, byte, 4)

    assert harness.check(kernel)[1]() <= harness.tolerance
    assert harness.check(replace(kernel, launch=launch))[1]() > harness.tolerance
    assert harness.check(Kernel(lambda addresses: None))[1]() > harness.tolerance


def test_a_kernel_that_needs_too_much_shared_memory_is_refused(backend):
    instance = _triton(backend, "gemm:fp16:rcr:512x512x4096", tile_k=128, stages=5, **LARGE_TILE)
    with pytest.raises(CannotRun, match="shared memory"):
        backend.prepare(instance)


def test_times_are_physically_possible_and_grow_with_the_work(backend):
    times_us = []
    for size in (2048, 4096):
        instance = _triton(backend, f"gemm:fp16:rcr:{size}x{size}x{size}", **LARGE_TILE)
        pair = [_passed(backend, i).time_us for i in (instance, _vendor(backend, instance.problem))]
        tflops = 2 * size**3 / np.array(pair) / 1e6
        assert tflops.min() > 1 and tflops.max() < 5_000
        times_us.append(pair)
    growth = np.divide(times_us[1], times_us[0])
    assert growth.min() > 3 and growth.max() < 16


def test_a_slow_host_does_not_add_to_the_time(backend):
    instance = _triton(backend, "gemm:fp16:rcr:256x256x256")
    harness, kernel = ProblemHarness(backend, instance.problem), backend.prepare(instance)

    def launch_late(addresses):
        time.sleep(0.001)
        kernel.launch(addresses)

    harness.check(kernel)
    prompt_us, late_us = (
        min(harness.sample(timed, 8)() for _ in range(3)) for timed in (kernel, Kernel(launch_late))
    )
    assert late_us < prompt_us + 50


def test_a_stray_write_among_instances_that_take_turns_costs_only_its_own(backend):
    splits = [*range(9, 17), *range(1, 9)]
    group = [_triton(backend, "gemm:fp16:rcr:64x64x4096", split_k) for split_k in splits]
    with open_device_processes(backend.device.backend, faults.open_straying_gpu) as processes:
        batches = list(supervise(processes, [group], lambda _: [], Timeouts()))
    statuses = [(i.config.split_k, outcome.status) for batch in batches for _, i, outcome in batch]
    assert sorted(statuses) == [
        (n, "crashed" if n == faults.STRAYS else "ok") for n in range(1, 17)
    ]


def test_the_throttle_monitor_can_time_its_canary(backend):
    assert backend.monitor.is_disturbed() is not None


def test_the_self_test_passes_through_the_whole_runner():
    diagnostics = {diagnostic.check: diagnostic for diagnostic in self_test.self_test()}
    assert [d for d in diagnostics.values() if d.status == self_test.BROKEN] == []
    assert "relative error" in diagnostics["triton_splitk"].detail
