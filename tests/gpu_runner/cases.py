"""Small problems of every op, with sizes that fit no tile, and helpers that several tests share."""

import datetime as dt
import json
import os
import subprocess
import sys
from pathlib import Path

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.plans import Plan
from tilewright.gpu_runner.problem_harness import ProblemHarness, time_problem

ROOT = Path(__file__).parents[2]
_LAYOUTS = ("rr", "rc", "cr", "cc")
_TWO_BLOCKS = {"tile_m": 64, "tile_n": 80, "stages": 6}
_FUSED = {"split_k": 3, "fused_reduction": 1}

# Every K is at least three steps of 64, so that each problem can be split three ways.
ONE_OF_EACH_OP = (
    "gemm:fp16:rcr:19x37x150",
    "gemm_preshuffle:fp16:rcr:19x37x150",
    "gemm_multi_d:fp16:rcr:19x37x150",
    "grouped_gemm:fp16:rcr:5x37x140,19x3x200",
    "conv_bwd_weight:fp16:batch=3:in=5:out=7:input=11x9:filter=3x2:stride=2x1:padding=1x2"
    ":dilation=2x3:groups=2",
)
FP8_GEMM = "gemm:fp8:rcr:19x37x150"
PRODUCTS = (
    *ONE_OF_EACH_OP,
    FP8_GEMM,
    "gemm:bf16:rrr:33x17x130:batch=2",
    "gemm:fp32:crr:17x33x129",
    "gemm:bf8:ccr:16x32x192",
    "gemm:fp16:rcc:7x40x131",
    "gemm:fp16:ccc:1x1x129",
    "gemm_preshuffle:bf16:rcr:9x24x264",
    "gemm:fp8:rrr:8x24x136:batch=2",
    "gemm_preshuffle:fp8:crr:5x70x161:batch=2",
    "gemm_multi_d:bf16:rrc:35x9x129:batch=2:d=3",
    "grouped_gemm:bf16:crr:16+32x32x144",
    "grouped_gemm:fp8:rrc:1+20+3x17x130",
    "conv_bwd_weight:bf16:batch=4:in=16:out=16:input=100:filter=3:stride=3:padding=7",
    "conv_bwd_weight:fp32:batch=2:in=2:out=3:input=5x9x8:filter=3x2x3:stride=1x2x2:padding=1x1x1",
    "conv_bwd_weight:fp16:batch=3:in=1:out=1:input=7x7:filter=3x3:padding=1x1:groups=3",
)
# GEMMs with scales, a bias, int8 or another output dtype, which only the Triton kernels have.
EPILOGUES = (
    "gemm:fp8:rcr:19x133x270:batch=2:bias:scaling=block",
    "gemm:fp8:rcc:19x37x150:out=fp16:bias:scaling=tensor",
    "gemm:int8:rcr:19x37x150:batch=2:out=fp16:scaling=rowwise",
    "gemm:int8:rrr:19x37x150:out=int32:bias",
    "gemm:bf16:rcr:24x40x152:out=fp32:bias",
    "gemm_preshuffle:fp8:rcr:5x37x150:scaling=block",
)
# Each has a problem, axes, and the kernel that must run it on sm_90.
HOPPER_GEMMS = (
    *((f"gemm:fp16:{ab}r:24x72x152", {"split_k": 2}, "described") for ab in _LAYOUTS),
    *((f"gemm:bf16:{ab}r:24x72x152", {"tile_n": 64}, "described") for ab in _LAYOUTS),
    ("gemm:fp16:rcc:19x37x152", {"split_k": 3}, "described"),
    ("gemm:fp16:rcr:70x152x136", {**_TWO_BLOCKS, "split_k": 2}, "described"),
    ("gemm:fp16:crr:72x152x136", _TWO_BLOCKS, "described"),
    ("gemm:fp16:rcc:70x152x136", _TWO_BLOCKS, "described"),
    ("gemm:fp16:crc:72x152x136", _TWO_BLOCKS, "described"),
    ("gemm:fp16:rcr:19x77x150", _TWO_BLOCKS, "splitk"),
    ("gemm:fp16:rcr:19x37x150", {}, "splitk"),
    ("gemm:fp16:rcr:24x72x152:batch=2", {"split_k": 2}, "splitk"),
    ("gemm:fp16:rcr:24x72x152", _FUSED, "splitk"),
)
# The portable GEMM's tiles of two blocks and its reductions, each with a problem and axes.
GEMM_OPTIONS = (
    ("gemm:fp16:rcr:19x157x150:batch=2", {"tile_n": 80, "split_k": 2}),
    ("gemm:bf16:crr:170x37x150:bias:scaling=rowwise", {"tile_m": 96}),
    ("gemm:fp16:rcc:19x157x150:out=fp32:bias", {"tile_n": 80, "split_k": 3}),
    ("gemm:fp16:rcr:19x37x150:batch=2", {**_FUSED, "xcds": 8}),
    ("gemm:int8:rrr:19x37x150:out=int32:bias", _FUSED),
    ("gemm:fp8:rcr:5x20x1300:scaling=block", {**_FUSED, "split_k": 11}),
    ("gemm:fp16:rcr:3x11x1100", {"tile_k": 32, "split_k": 35}),
)
# Axes for the persistent kernel: whole stores, stores in halves, and two blocks either way round.
PERSISTENT_AXES = (
    {"tile_m": 64, "tile_n": 128},
    {"tile_m": 128, "tile_n": 128, "stages": 3},
    {"tile_m": 128, "tile_n": 192, "stages": 4},
    {"tile_m": 288, "tile_n": 128, "stages": 3, "warps": 8},
)
TRANSFORMS = (
    *(
        Fft.of(lengths, dtype, inverse=inverse, real=real, in_place=in_place, batch=3)
        for lengths, dtype in (((6, 15), "fp32"), ((22,), "fp64"))
        for inverse in (False, True)
        for real in (False, True)
        for in_place in (False, True)
    ),
    Fft.of((3, 4, 5), real=True),
    Fft.of((16,), batch=16, istride=(16,), ostride=(16,), idist=1, odist=1),
    Fft.of((8, 12), batch=3, istride=(40, 2), ostride=(39, 3), idist=400, odist=333),
)


def tiled(key, backend, split_k=1, **axes):
    """Return an instance of the built-in tiled family for a problem. Tiles are small by default."""
    problem = parse_problem(key)
    (family,) = (
        name
        for name, candidate in BUILT_IN_FAMILIES.items()
        if candidate.op == problem.op and backend in candidate.backends and not is_vendor(name)
    )
    if backend == "cpu":
        small = {"tile_m": 16, "tile_n": 16, "tile_k": 64}
    else:
        small = {"tile_m": 16, "tile_n": 32, "tile_k": 64, "stages": 2, "warps": 4}
    return Instance(problem, family, Config.of({**small, "split_k": split_k, **axes}))


def error_over_tolerance(backend, instance, launches=1):
    harness, kernel = ProblemHarness(backend, instance.problem), backend.prepare(instance)
    return [harness.check(kernel)[1]() for _ in range(launches)][-1] / harness.tolerance


def outcome_of(backend, instance):
    return list(time_problem(backend, [instance]))[-1].outcome


def plan_of(target, instances):
    return Plan(dt.date(2026, 1, 5), target, tuple(instances))


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
