"""A Triton matmul that asks Tilewright's Python export for its config, with no `@triton.autotune`.

Autotuning times every config at the first call with each new size. The export answers at once.

    tilewright export python --target h100 -o build
    python examples/triton_matmul.py build/tilewright_h100.py
"""

import argparse
import importlib
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import triton
import triton.language as tl

Config = Mapping[str, int]
Select = Callable[[int, int, int], Config]

SHAPES = [(1, 4096, 4096), (64, 1024, 16384), (300, 777, 1000), (4096, 4096, 4096)]
TORCH_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
TOLERANCE = 0.01  # of the largest element; bf16 rounds to 0.4%


@triton.jit
def linear_kernel(
    x: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
) -> None:
    """out[slice] = x @ weights.T over one slice of K. All are contiguous, which is layout rcr."""
    tile, part, split_k = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    tiles_m = tl.cdiv(m, TILE_M)
    rows = tile % tiles_m * TILE_M + tl.arange(0, TILE_M)
    columns = tile // tiles_m * TILE_N + tl.arange(0, TILE_N)

    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(part, tl.cdiv(k, TILE_K), split_k):
        terms = step * TILE_K + tl.arange(0, TILE_K)
        x_inside = (rows < m)[:, None] & (terms < k)[None, :]
        w_inside = (terms < k)[:, None] & (columns < n)[None, :]
        x_tile = tl.load(x + rows[:, None] * k + terms[None, :], x_inside, other=0.0)
        w_tile = tl.load(weights + terms[:, None] + columns[None, :] * k, w_inside, other=0.0)
        total = tl.dot(x_tile, w_tile, total)

    offsets = (part.to(tl.int64) * m + rows[:, None]) * n + columns[None, :]
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(out + offsets, total.to(out.dtype.element_ty), inside)


def launch(x: Any, weights: Any, out: Any, sizes: tuple[int, int, int], config: Config) -> None:
    """Launch the kernel. `out` must have room for `split_k` results, one for each slice of K."""
    m, n, k = sizes
    # On an H100 a side may be a sum such as 128 + 64, of which this kernel takes the first part.
    tile_m, tile_n = (1 << config[side].bit_length() - 1 for side in ("tile_m", "tile_n"))
    tiles = triton.cdiv(m, tile_m) * triton.cdiv(n, tile_n)
    linear_kernel[tiles, config["split_k"]](
        *(x, weights, out, m, n, k),
        TILE_M=tile_m,
        TILE_N=tile_n,
        TILE_K=config["tile_k"],
        num_warps=config["warps"],
        num_stages=config["stages"],
    )


def linear(x: Any, weights: Any, select: Select) -> Any:
    """Return `x @ weights.T`, for contiguous torch tensors."""
    (m, k), n = x.shape, len(weights)
    config = select(m, n, k)
    if config["split_k"] == 1:
        out = x.new_empty(m, n)
        launch(x, weights, out, (m, n, k), config)
        return out
    slices = x.new_empty(config["split_k"], m, n, dtype=_torch().float32)
    launch(x, weights, slices, (m, n, k), config)
    return slices.sum(0).to(x.dtype)


def load_select(export: Path, dtype: str) -> Select:
    """Return the export's function for `dtype`.

    In your own code, just import it: `from tilewright_h100 import triton_splitk_fp16_rcr`.
    """
    name = f"triton_splitk_{dtype}_rcr"
    functions = runpy.run_path(str(export)) if export.is_file() else {}
    if name not in functions:
        sys.exit(f"{export} has no {name}. Give the file from `tilewright export python`.")
    return cache(functions[name])  # a model calls with the same few sizes again and again


def _torch() -> Any:
    """Import torch only when it is needed, so that the kernel can be tested without it."""
    return importlib.import_module("torch")


def main() -> int:
    parser = argparse.ArgumentParser(description="Check a matmul that uses an exported policy.")
    parser.add_argument("export", type=Path, help="tilewright_<target>.py")
    parser.add_argument("--dtype", choices=TORCH_DTYPES, default="fp16")
    arguments = parser.parse_args()
    select = load_select(arguments.export, arguments.dtype)
    torch = _torch()
    torch.manual_seed(0)
    options = {"device": "cuda", "dtype": getattr(torch, TORCH_DTYPES[arguments.dtype])}

    errors = []
    for m, n, k in SHAPES:
        x, weights = torch.randn(m, k, **options), torch.randn(n, k, **options)
        expected = x.float() @ weights.float().T
        errors.append(float((linear(x, weights, select) - expected).abs().max() / expected.max()))
        verdict = "ok" if errors[-1] < TOLERANCE else "WRONG"
        print(f"{m}x{n}x{k}: {verdict}, error {errors[-1]:.1e}, {select(m, n, k)}")
    return 0 if all(error < TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
