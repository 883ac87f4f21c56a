"""The first product of a mixture of experts: each token times the weights of its top_k experts.

`order` lists the (token, choice) pairs sorted by expert, and `counts` each expert's share of them.
Both hold indices, so random bytes in their place would make the kernel read out of bounds.
"""

from itertools import product

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in product(
        (16, 32, 64, 128), (32, 64, 128, 256), (64, 128, 256), (4, 8), (2, 3, 4, 5)
    )
    if (m + n) * k * 2 * stages <= 220_000 and 512 <= m * n // (warps // 4) <= 16384
]


@triton.autotune(configs=CONFIGS, key=["tokens", "experts", "top_k", "n", "k"])
@triton.jit(do_not_specialize=["tokens", "experts", "top_k"])
def kernel(
    X,
    W,
    Out,
    Order,
    Counts,
    tokens,
    experts,
    top_k,
    n,
    k,
    MAX_EXPERTS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    tile, each = tl.program_id(1), tl.arange(0, MAX_EXPERTS)
    counts = tl.load(Counts + each, mask=each < experts, other=0)
    tiles = tl.cdiv(counts, BLOCK_M)
    before = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(before.to(tl.int32), 0)
    if expert >= experts:
        return
    places = (tile - tl.sum(tl.where(before, tiles, 0), 0)) * BLOCK_M + tl.arange(0, BLOCK_M)
    live = places < tl.load(Counts + expert)
    pairs = tl.load(Order + tl.sum(tl.where(before, counts, 0), 0) + places, mask=live, other=0)
    cols, inner = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)
    x_at = X + (pairs // top_k)[:, None] * k + inner[None, :]
    w_at = W + expert.to(tl.int64) * n * k + (cols % n)[None, :] * k + inner[:, None]
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, k, BLOCK_K):
        x = tl.load(x_at + start, mask=live[:, None] & (inner[None, :] < k - start), other=0.0)
        acc = tl.dot(x, tl.load(w_at + start, mask=inner[:, None] < k - start, other=0.0), acc)
    tl.store(
        Out + pairs[:, None] * n + cols[None, :], acc, mask=live[:, None] & (cols[None, :] < n)
    )


def run(x, weights, order, counts):
    (tokens, k), (experts, n, _), pairs = x.shape, weights.shape, len(order)
    out = x.new_empty(pairs, n)
    grid = lambda meta: (
        triton.cdiv(n, meta["BLOCK_N"]),
        pairs // meta["BLOCK_M"] + min(experts, pairs),
    )
    kernel[grid](
        x, weights, out, order, counts, tokens, experts, pairs // tokens, n, k, MAX_EXPERTS=256
    )
    return out


def inputs(tokens, experts, top_k, n, k, device="cuda"):
    x, weights = (
        torch.randn(*size, dtype=torch.float16, device=device)
        for size in ((tokens, k), (experts, n, k))
    )
    chosen = torch.rand(tokens, experts, device=device).topk(top_k).indices.flatten()
    return [x, weights, chosen.argsort().int(), chosen.bincount(minlength=experts).int()]


def reference(x, weights, order, counts):
    out = x.new_empty(len(order), weights.shape[1], dtype=torch.float32)
    for weight, pairs in zip(weights, order.long().split(counts.tolist()), strict=True):
        out[pairs] = x[pairs // (len(order) // len(x))].float() @ weight.float().T
    return out
