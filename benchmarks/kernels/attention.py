"""Causal attention, forward. Tensors are (heads, seq, head_dim); heads counts the whole batch's."""

from itertools import product

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n}, num_warps=warps, num_stages=stages)
    for m, n, warps, stages in product(
        (16, 32, 64, 128, 256), (32, 64, 128), (2, 4, 8), (1, 2, 3, 4)
    )
    if 8 <= m // warps <= 32 or (m, warps) == (16, 4)
]


@triton.autotune(configs=CONFIGS, key=["heads", "seq", "HEAD_DIM"])
@triton.jit(do_not_specialize=["heads", "seq"])
def kernel(
    Q,
    K,
    V,
    Out,
    scale,
    heads,
    seq,
    HEAD_DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    block = tl.num_programs(0) - 1 - tl.program_id(0)  # the longest rows start first
    base = tl.program_id(1).to(tl.int64) * seq * HEAD_DIM
    rows, dims = block * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, HEAD_DIM)
    own = base + rows[:, None] * HEAD_DIM + dims[None, :]
    q = tl.load(Q + own, mask=rows[:, None] < seq, other=0.0)
    top = tl.full([BLOCK_M], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, HEAD_DIM], tl.float32)
    for start in range(0, tl.minimum((block + 1) * BLOCK_M, seq), BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        at = base + cols[:, None] * HEAD_DIM + dims[None, :]
        k = tl.load(K + at, mask=cols[:, None] < seq, other=0.0)
        scores = tl.where(
            rows[:, None] >= cols[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf")
        )
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        v = tl.load(V + at, mask=cols[:, None] < seq, other=0.0)
        acc = tl.dot(weights.to(v.dtype), v, acc * fade[:, None])
        total, top = total * fade + tl.sum(weights, 1), new_top
    tl.store(Out + own, acc / total[:, None], mask=rows[:, None] < seq)


def run(q, k, v):
    heads, seq, head_dim = q.shape
    out = torch.empty_like(q)
    grid = lambda meta: (triton.cdiv(seq, meta["BLOCK_M"]), heads)
    kernel[grid](q, k, v, out, 1.442695 * head_dim**-0.5, heads, seq, HEAD_DIM=head_dim)
    return out


def inputs(heads, seq, HEAD_DIM, device="cuda"):
    return [torch.randn(heads, seq, HEAD_DIM, dtype=torch.float16, device=device) for _ in range(3)]


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(
        q[None], k[None], v[None], is_causal=True
    )[0]
