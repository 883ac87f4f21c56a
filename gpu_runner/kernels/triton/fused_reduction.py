"""Sums a split's slices within the launch that computes them, in order and with no waiting."""

from typing import Any

import triton
import triton.language as tl


@tl.core.builtin
def is_cdna(_semantic: Any = None) -> tl.constexpr:
    """Return whether the build is for CDNA. Triton's own test needs a device."""
    return tl.constexpr(_semantic.builder.options.arch.startswith("gfx9"))


@triton.jit
def sum_slices_if_last(
    counter: tl.tensor, c: tl.tensor, workspace: tl.tensor, offsets: tl.tensor, mask: tl.tensor,
    count: tl.tensor, split_k: tl.tensor,
) -> None:  # fmt: skip
    """Count this slice of a tile as stored. The workgroup that stores the last one sums them all.

    No workgroup waits for another, so they need not be resident together. The counter starts at
    zero, and is left at zero for the next launch.
    """
    # One thread's release publishes the stores of all. On AMD it writes back this XCD's L2, and the
    # acquire invalidates it. CDNA's barrier does not wait for a wave's stores to reach that cache.
    if is_cdna():
        tl.inline_asm_elementwise("s_waitcnt vmcnt(0)", "=v", [], tl.int32, is_pure=False, pack=1)
    tl.debug_barrier()
    if tl.atomic_add(counter, 1, sem="acq_rel", scope="gpu") == split_k - 1:
        tl.store(counter, 0)
        # The loads of several slices are in flight together, as far as registers allow.
        SLICES: tl.constexpr = 8 if mask.numel <= 1024 else 4 if mask.numel <= 4096 else 1
        total = tl.zeros(mask.shape, workspace.dtype.element_ty)
        for first in tl.range(0, split_k, SLICES, num_stages=1):
            for unrolled in tl.static_range(SLICES):
                part = first + unrolled
                slices = workspace + part * count.to(tl.int64)
                total += tl.load(slices + offsets, mask & (part < split_k), 0, cache_modifier=".cg")
        tl.store(c + offsets, total.to(c.dtype.element_ty), mask)
