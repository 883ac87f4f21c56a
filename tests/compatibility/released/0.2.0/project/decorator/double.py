import torch
import triton
import triton.language as tl

import tilewright


@tilewright.autotune([triton.Config({"BLOCK": block}) for block in (16, 32, 64, 128)], key=["n"])
@triton.jit
def kernel(X, Out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, 2 * tl.load(X + at, mask=at < n), mask=at < n)


def run(x):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out


def inputs(length, device="cuda"):
    return [torch.arange(float(length), device=device)]
