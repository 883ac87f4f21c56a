"""How a comparison reports: each workgroup writes its worst error and its largest value."""

import triton
import triton.language as tl

from tilewright.core.families.base import ceil_div

_MOST_GROUPS = 1024


@triton.jit
def worse(worst: tl.tensor, error: tl.tensor) -> tl.tensor:
    """A maximum passes over NaN, and an element that was never written is NaN."""
    return tl.maximum(worst, tl.where(error == error, error.to(tl.float32), float("inf")))


@triton.jit
def report(maxima: tl.tensor, worst: tl.tensor, largest: tl.tensor) -> None:
    tl.store(maxima + 2 * tl.program_id(0), tl.max(worst))
    tl.store(maxima + 2 * tl.program_id(0) + 1, tl.max(largest))


def groups_for(count: int, block: int) -> int:
    return min(_MOST_GROUPS, ceil_div(count, block))
