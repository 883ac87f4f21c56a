"""The softmax of each row, with `tilewright.autotune` in place of `triton.autotune`.

python softmax.py                       # on a GPU
TRITON_INTERPRET=1 python softmax.py    # with none: checks the answers, and times nothing
"""

import time

import torch
import triton
import triton.language as tl

import tilewright

CONFIGS = [
    triton.Config({"ROWS": rows, "BLOCK": block}, num_warps=warps)
    for rows in (1, 4, 16)
    for block in (128, 512, 2048)
    for warps in (2, 4, 8)
    if rows * block <= 2048 * warps
]


@tilewright.autotune(configs=CONFIGS, key=["cols"])
@triton.jit
def kernel(X, Out, rows, cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), rows - 1)[:, None]
    top = tl.full([ROWS, 1], float("-inf"), tl.float32)
    total = tl.zeros([ROWS, 1], tl.float32)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        x = tl.load(X + row * cols + col, mask=col < cols, other=float("-inf"))
        new_top = tl.maximum(top, tl.max(x, 1, keep_dims=True))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top), 1, keep_dims=True)
        top = new_top
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        x = tl.load(X + row * cols + col, mask=col < cols, other=0.0)
        tl.store(Out + row * cols + col, tl.exp(x - top) / total, mask=col < cols)


def softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](x, out, rows, cols)
    return out


if __name__ == "__main__":
    if triton.knobs.runtime.interpret:
        device, shapes = "cpu", [(3, 200)]
    else:
        device, shapes = "cuda", [(r, c) for r in (16, 512, 16384) for c in (96, 1024, 8192)]
    for shape in shapes:
        x, started = torch.randn(shape, device=device), time.monotonic()
        torch.testing.assert_close(softmax(x), torch.softmax(x, 1))
        print(f"{shape} is right, after {time.monotonic() - started:.2f} s: {kernel.best_config}")
