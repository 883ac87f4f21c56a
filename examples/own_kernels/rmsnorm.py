"""An RMSNorm in Triton, described as an op of its own: tilewright run --family rmsnorm."""

import numpy as np
import triton
import triton.language as tl

EPSILON = 1e-6


@triton.jit
def rmsnorm(x, w, out, cols, epsilon, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, cols, BLOCK):
        at = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + at, at < cols, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / cols + epsilon)
    for first in range(0, cols, BLOCK):
        at = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + at, at < cols).to(tl.float32)
        tl.store(out + start + at, values * scale * tl.load(w + at, at < cols), at < cols)


PROBLEMS = {
    "op": "rmsnorm",
    "sizes": {"rows": (1, 16384), "cols": (64, 16384)},
    "tags": {"dtype": ["fp16", "bf16"]},
}
CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps)
    for block in (128, 512, 1024, 2048, 4096, 8192)
    for warps in (1, 2, 4, 8, 16)
    if block >= 64 * warps
]
TOLERANCE = 0.02


def flops(problem):
    return 4 * problem.rows * problem.cols


def bytes_moved(problem):
    return 2 * (2 * problem.rows + 1) * problem.cols


def inputs(problem):
    return {"x": output(problem), "w": (problem.dtype, (problem.cols,))}


def output(problem):
    return problem.dtype, (problem.rows, problem.cols)


def reference(indices, x, w):
    rows, columns = indices
    values = x[rows]
    scales = 1 / np.sqrt((values**2).mean(axis=1, keepdims=True) + EPSILON)
    return values[:, columns] * scales * w[columns]


def launch(problem, config, x, w, out):
    rmsnorm[(problem.rows,)](x, w, out, problem.cols, EPSILON, **config)
