"""A batched int8 GEMM that uses all that a description may, and can make one mistake on request."""

import numpy as np
import triton
import triton.language as tl
from slices import sum_slices

PROBLEMS = {"op": "gemm", "dtype": "int8", "layout": ["rrr", "rcc"], "out_dtype": "fp32"}
PROBLEMS |= {"bias": True, "batched": [False, True]}
AXES = {"tile_k": [32], "split_k": [1, 2], "mistake": ["none", "one_nan", "sign", "raises"]}
RUN_TIME_AXES = ["split_k", "mistake"]
TOLERANCE = 1e-6


@triton.autotune([triton.Config({"BLOCK_K": 64})], key=["k"])
@triton.heuristics({"EVEN_K": lambda given: given["k"] % given["BLOCK_K"] == 0})
@triton.jit(do_not_specialize=["split"])
def multiply(
    a, b, slices, unused, m, n, k, split, b_batch, b_term, b_column,
    BLOCK_K: tl.constexpr, EVEN_K: tl.constexpr, SIDE: tl.constexpr = 32,
):  # fmt: skip
    batch, piece = tl.program_id(2) // split, tl.program_id(2) % split
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.int32)
    tl.static_assert(unused is None and not EVEN_K)
    for first in range(piece * BLOCK_K, k, split * BLOCK_K):
        terms = first + tl.arange(0, BLOCK_K)
        x = tl.load(a + (batch * m + rows) * k + terms[None, :], (rows < m) & (terms < k), 0)
        at = batch * b_batch + terms[:, None] * b_term + columns * b_column
        total += tl.dot(x, tl.load(b + at, (columns < n) & (terms[:, None] < k), 0))
    tl.store(
        slices + (tl.program_id(2) * m + rows) * n + columns, total, (rows < m) & (columns < n)
    )


def inputs(problem):
    batch, m, n, k = problem.batch, problem.m, problem.n, problem.k
    return {
        "a": ("int8", (batch, m, k)),
        "b": ("int8", (batch, k, n), problem.layout[1]),
        "bias": np.linspace(-500, 500, n, dtype=np.float32),
    }


def output(problem):
    return "fp32", (problem.batch, problem.m, problem.n), problem.layout[2]


def reference(indices, a, b, bias):
    batches, rows, columns = indices
    return 0.25 * a[np.ix_(batches, rows)] @ b[batches][:, :, columns] + bias[columns]


def launch(problem, config, a, b, bias, out, empty):
    batch, m, n = out.shape
    assert config.mistake != "raises", "as asked"
    empty("fp16", (3,)).zero_()
    slices = empty("int32", (batch, config.split_k, m, n))

    def grid(meta):
        return triton.cdiv(m, meta["SIDE"]), triton.cdiv(n, meta["SIDE"]), batch * config.split_k

    multiply[grid](
        a, b, slices, None, m, n, problem.k, config["split_k"], *b.stride(),
        BLOCK_K=config.tile_k, waves_per_eu=1,
    )  # fmt: skip
    missed = 204 if config.mistake == "one_nan" else -1
    sum_slices[(triton.cdiv(m * n, 1024), batch)](
        slices, bias, out, m, n, config.split_k, *out.stride(),
        0.25, config.mistake == "sign", missed,
    )  # fmt: skip
