"""A block-scaled fp8 GEMM in Triton, and its description: out[m, n] = x[m, k] w[n, k]^T.

x has a scale for each row and 128 terms, and w has one for each 128 x 128 block.
"""

import triton
import triton.language as tl

GROUP = 128

PROBLEMS = {"op": "gemm", "dtype": "fp8", "layout": "rcr", "scaling": "block"}
AXES = {
    "tile_m": [16, 32, 64, 128],
    "tile_n": [32, 64, 128],
    "tile_k": [64, 128],  # each divides GROUP, so a step has one scale
    "warps": [4, 8],
    "stages": [2, 3],
    "split_k": [1, 2, 4, 8],
}
RUN_TIME_AXES = ["split_k"]
TOLERANCE = 0.03  # each slice of a split rounds the bf16 output again


@triton.jit(do_not_specialize=["m", "scale_stride"])  # one build serves every m
def blockscale_gemm(
    x, w, x_scale, w_scale, out, m, n, k, x_stride, w_stride, scale_stride, out_stride,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M).to(tl.int64)
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N).to(tl.int64)
    slices = tl.num_programs(2)
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(tl.program_id(2), tl.cdiv(k, TILE_K), slices):
        terms, group = step * TILE_K + tl.arange(0, TILE_K), step * TILE_K // GROUP
        x_at, w_at = rows[:, None] * x_stride + terms, columns * w_stride + terms[:, None]
        a = tl.load(x + x_at, (rows[:, None] < m) & (terms < k), 0.0)
        b = tl.load(w + w_at, (columns < n) & (terms[:, None] < k), 0.0)
        a_scale = tl.load(x_scale + rows * scale_stride + group, rows < m)
        b_scale = tl.load(w_scale + columns // GROUP * scale_stride + group, columns < n)
        total += tl.dot(a, b) * a_scale[:, None] * b_scale
    to, inside = out + rows[:, None] * out_stride + columns, (rows[:, None] < m) & (columns < n)
    if slices == 1:
        tl.store(to, total.to(tl.bfloat16), inside)
    else:
        tl.atomic_add(to, total.to(tl.bfloat16), inside, sem="relaxed")


def supports(target):
    return target.arch in ("gfx942", "gfx950", "gfx1201", "sm_90")


def legal(config):
    return config.warps == (8 if config.tile_m * config.tile_n >= 128 * 128 else 4)


def inputs(problem):
    m, n, k = problem.m, problem.n, problem.k
    return {
        "x": ("fp8", (m, k)),
        "w": ("fp8", (n, k)),
        "x_scale": ("fp32", (m, triton.cdiv(k, GROUP))),
        "w_scale": ("fp32", (triton.cdiv(n, GROUP), triton.cdiv(k, GROUP))),
    }


def output(problem):
    return "bf16", (problem.m, problem.n)


def reference(problem, indices, x, w, x_scale, w_scale):
    rows, columns = indices
    a = x[rows] * x_scale[rows].repeat(GROUP, axis=1)[:, : problem.k]
    b = w[columns] * w_scale[columns // GROUP].repeat(GROUP, axis=1)[:, : problem.k]
    return a @ b.T


def launch(problem, config, x, w, x_scale, w_scale, out):
    m, n, k = problem.m, problem.n, problem.k
    if config.split_k > 1:
        out.zero_()
    grid = triton.cdiv(m, config.tile_m), triton.cdiv(n, config.tile_n), config.split_k
    blockscale_gemm[grid](
        x, w, x_scale, w_scale, out, m, n, k,
        x.stride(0), w.stride(0), x_scale.stride(0), out.stride(0),
        TILE_M=config.tile_m, TILE_N=config.tile_n, TILE_K=config.tile_k, GROUP=GROUP,
        num_warps=config.warps, num_stages=config.stages,
    )  # fmt: skip
