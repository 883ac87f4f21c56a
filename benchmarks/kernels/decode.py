"""One new token's attention over a cache, split along the cache: two launches share one config.

`triton.autotune` times the first launch alone, so it misses what more splits cost in the second.
"""

from itertools import product

import torch
import triton
import triton.language as tl

HEAD_DIM, MAX_GROUP, MAX_SPLITS = 128, 16, 64
CONFIGS = [
    triton.Config({"BLOCK_N": n, "SPLITS": splits}, num_warps=warps, num_stages=stages)
    for n, splits, warps, stages in product(
        (32, 64, 128), (1, 2, 4, 8, 16, 32, 64), (2, 4, 8), (2, 3, 4)
    )
]


@triton.autotune(configs=CONFIGS, key=["batch", "kv_heads", "group", "seq"])
@triton.jit(do_not_specialize=["batch", "kv_heads", "group", "seq"])
def kernel(
    Q,
    K,
    V,
    Out,
    Parts,
    Logs,
    scale,
    batch,
    kv_heads,
    group,
    seq,
    D: tl.constexpr,
    G: tl.constexpr,
    BLOCK_N: tl.constexpr,
    SPLITS: tl.constexpr,
):
    pair, split = tl.program_id(0).to(tl.int64), tl.program_id(1)
    heads, dims = pair * group + tl.arange(0, G), tl.arange(0, D)
    live = tl.arange(0, G) < group
    q = tl.load(Q + heads[:, None] * D + dims[None, :], mask=live[:, None], other=0.0)
    chunk = tl.cdiv(tl.cdiv(seq, BLOCK_N), SPLITS) * BLOCK_N
    top = tl.full([G], float("-inf"), tl.float32)
    total = tl.zeros([G], tl.float32)
    acc = tl.zeros([G, D], tl.float32)
    for start in range(split * chunk, tl.minimum((split + 1) * chunk, seq), BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        at = pair * seq * D + cols[:, None] * D + dims[None, :]
        k = tl.load(K + at, mask=cols[:, None] < seq, other=0.0)
        scores = tl.where(cols[None, :] < seq, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        v = tl.load(V + at, mask=cols[:, None] < seq, other=0.0)
        acc = tl.dot(weights.to(v.dtype), v, acc * fade[:, None])
        total, top = total * fade + tl.sum(weights, 1), new_top
    total = tl.maximum(total, 1e-30)  # a split past the end has seen nothing
    acc = acc / total[:, None]
    if SPLITS == 1:
        tl.store(Out + heads[:, None] * D + dims[None, :], acc, mask=live[:, None])
    else:
        slots = heads * SPLITS + split
        tl.store(Parts + slots[:, None] * D + dims[None, :], acc, mask=live[:, None])
        tl.store(Logs + slots, top + tl.log2(total), mask=live)


@triton.jit
def combine(Parts, Logs, Out, D: tl.constexpr, SPLITS: tl.constexpr):
    head, dims = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    slots = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(Logs + slots)
    weights = tl.exp2(logs - tl.max(logs, 0))
    parts = tl.load(Parts + slots[:, None] * D + dims[None, :])
    tl.store(Out + head * D + dims, tl.sum(parts * weights[:, None], 0) / tl.sum(weights, 0))


def run(q, k, v):
    batch, kv_heads, group, _ = q.shape
    heads, out = batch * kv_heads * group, torch.empty_like(q)
    parts = q.new_empty(heads * MAX_SPLITS, HEAD_DIM, dtype=torch.float32)
    logs = q.new_empty(heads * MAX_SPLITS, dtype=torch.float32)
    grid = lambda meta: (batch * kv_heads, meta["SPLITS"])
    scale = 1.442695 * HEAD_DIM**-0.5
    kernel[grid](
        q,
        k,
        v,
        out,
        parts,
        logs,
        scale,
        batch,
        kv_heads,
        group,
        k.shape[2],
        D=HEAD_DIM,
        G=MAX_GROUP,
    )
    splits = kernel.best_config.kwargs["SPLITS"]
    if splits > 1:
        combine[(heads,)](parts, logs, out, D=HEAD_DIM, SPLITS=splits)
    return out


def inputs(batch, kv_heads, group, seq, device="cuda"):
    sizes = (group, seq, seq)
    return [
        torch.randn(batch, kv_heads, n, HEAD_DIM, dtype=torch.float16, device=device) for n in sizes
    ]


def reference(q, k, v):
    return torch.softmax(q.float() @ k.float().mT * HEAD_DIM**-0.5, -1) @ v.float()
