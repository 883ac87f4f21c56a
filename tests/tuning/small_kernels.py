"""Small kernels for the interpreter. They use only builtins, so no setting is needed."""

import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction as interpreted


def blocks(*sizes, warps=(4,), **options):
    return [triton.Config({"BLOCK": b}, num_warps=w, **options) for b in sizes for w in warps]


def over(n):
    return lambda meta: ((n + meta["BLOCK"] - 1) // meta["BLOCK"],)


def run_double(kernel, n, **more):
    x, out = torch.arange(n, dtype=torch.float32), torch.empty(n)
    kernel[over(n)](x, out, n, **more)
    assert torch.equal(out, 2 * x)
    return kernel.best_config.kwargs["BLOCK"]


@interpreted
def double(X, Out, n, BLOCK: tl.constexpr, counter=0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, 2 * tl.load(X + at, mask=at < n), mask=at < n)


@interpreted
def accumulate(X, Total, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(Total + at * stride, tl.load(X + at * stride, mask=at < n), mask=at < n)


@interpreted
def faulty(X, Out, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    """Doubles X, except that a BLOCK of 32 has the fault that is named."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values, limit = 2 * tl.load(X + at, mask=at < n), n
    if BLOCK == 32:
        if FAULT == "values":
            values += 7
        if FAULT == "nan":
            values = tl.where(at == 3, float("nan"), values)
        if FAULT == "rounding":
            values *= 1.0001
        if FAULT == "tail":
            limit = n - n % BLOCK
        if FAULT == "nothing":
            limit = 0
    tl.store(Out + at, values, mask=at < limit)


@interpreted
def partial_sums(X, Parts, n, BLOCK: tl.constexpr, SPLITS: tl.constexpr):
    """Each program adds up its share of the blocks, in a buffer that is sized for the most."""
    share = ((n + BLOCK - 1) // BLOCK + SPLITS - 1) // SPLITS * BLOCK
    at = tl.program_id(0) * share + tl.arange(0, 128)
    inside = (tl.arange(0, 128) < share) & (at < n)
    slots = Parts + tl.program_id(0) + 0 * at
    tl.store(Parts + tl.program_id(0), 0.0)
    tl.atomic_add(slots, tl.load(X + at, mask=inside), mask=inside)


@interpreted
def block_maxima(X, Maxima, n, BLOCK: tl.constexpr):
    last = tl.minimum((tl.program_id(0) + 1) * BLOCK, n) - 1
    tl.store(Maxima + tl.program_id(0), tl.load(X + last))


@interpreted
def copy_tiles(source, target, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    target.store([start], source.load([start]) + target.load([start]))


@interpreted
def append(X, Out, Cursor, n, BLOCK: tl.constexpr):
    """Copies X to Out, from where the cursor stands if there is one."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slots = at if Cursor is None else tl.atomic_add(Cursor + 0 * at, 1, mask=at < n)
    tl.store(Out + slots, tl.load(X + at, mask=at < n), mask=at < n)


@interpreted
def indices(Out, n, BLOCK: tl.constexpr):
    """Lists 0 to n in an order that depends on the config, as a sort by atomic counters does."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, (at + 7 * (n > BLOCK)) % n, mask=at < n)
