"""The description of tiled_gemm.cpp."""

from math import ceil

ALPHA = 0.5

PROBLEMS = {"op": "gemm", "dtype": "fp32", "layout": "rcr"}
AXES = {
    "tile_m": [16, 32, 64, 128],
    "tile_n": [16, 32, 64, 128],
    "tile_k": [16, 32],
    "per_thread": [2, 4, 8],
    "split_k": [1, 2, 4, 8, 16, 32, 64, 128],
}
RUN_TIME_AXES = ["split_k"]
TOLERANCE = 1e-4


def legal(config):
    return 64 <= config.tile_m * config.tile_n // config.per_thread**2 <= 256


def inputs(problem):
    return {"x": ("fp32", (problem.m, problem.k)), "w": ("fp32", (problem.n, problem.k))}


def output(problem):
    return "fp32", (problem.m, problem.n)


def reference(indices, x, w):
    rows, columns = indices
    return ALPHA * x[rows] @ w[columns].T


def launch(problem, config, source, x, w, out):
    m, n, k = problem.m, problem.n, problem.k
    if config.split_k > 1:
        out.zero_()
    grid = ceil(m / config.tile_m), ceil(n / config.tile_n), config.split_k
    block = config.tile_n // config.per_thread, config.tile_m // config.per_thread
    source.tiled_gemm[grid, block](x, w, out, m, n, k, ALPHA)
