"""RMS norm of each row, in two passes."""

from itertools import product

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"ROWS": rows, "BLOCK": block}, num_warps=warps, num_stages=1)
    for rows, block, warps in product(
        (1, 2, 4, 8, 16, 32), [2**p for p in range(6, 15)], (1, 2, 4, 8, 16)
    )
    if 2 <= rows * block // (32 * warps) <= 64
]


@triton.autotune(configs=CONFIGS, key=["rows", "cols"])
@triton.jit(do_not_specialize=["rows"])
def kernel(X, Weight, Out, rows, cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    squares = tl.zeros([ROWS, BLOCK], tl.float32)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        x = tl.load(X + row * cols + col, mask=(row < rows) & (col < cols), other=0.0).to(
            tl.float32
        )
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares, 1) / cols + 1e-6)[:, None]
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (col < cols)
        x = tl.load(X + row * cols + col, mask=inside).to(tl.float32)
        tl.store(
            Out + row * cols + col, x * scale * tl.load(Weight + col, mask=col < cols), mask=inside
        )


def run(x, weight):
    rows, cols = x.shape
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](x, weight, out, rows, cols)
    return out


def inputs(rows, cols, device="cuda"):
    return [
        torch.randn(*size, dtype=torch.float16, device=device) for size in ((rows, cols), (cols,))
    ]


def reference(x, weight):
    return torch.nn.functional.rms_norm(x.float(), x.shape[1:], weight.float(), 1e-6)
