"""Reads chosen elements of an output, and looks through all the rest for one that is not finite."""

import triton
import triton.language as tl

from tilewright.gpu_runner.kernels.launches import Launch, integer, pointer, unpipelined
from tilewright.gpu_runner.kernels.triton.support.maxima import groups_for
from tilewright.gpu_runner.operands.encodings import size_of
from tilewright.gpu_runner.operands.tensors import Tensor

_BLOCK = 2048
# The bits that are all set in a NaN or an infinity. Other types are not looked through.
_EXPONENTS = {"fp16": 0x1F << 10, "bf16": 0xFF << 7, "fp32": 0xFF << 23, "fp64": 0x7FF << 52}


@triton.jit
def sample_output(
    out: tl.tensor,
    offsets: tl.tensor,
    found: tl.tensor,
    elements: int,
    count: int,
    EXPONENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    first, step = tl.program_id(0).to(tl.int64) * BLOCK, tl.num_programs(0) * BLOCK
    for start in range(first, count, step):
        at = start + tl.arange(0, BLOCK)
        chosen = tl.load(out + tl.load(offsets + at, mask=at < count, other=0))
        tl.store(found + at, chosen, mask=at < count)
    spoiled = tl.zeros((BLOCK,), tl.int32)
    if EXPONENT != 0:
        for start in range(first, elements, step):
            at = start + tl.arange(0, BLOCK)
            bits = tl.load(out + at, mask=at < elements, other=0)
            spoiled |= ((bits & EXPONENT) == EXPONENT).to(tl.int32)
    tl.store(found + count + tl.program_id(0), (-tl.max(spoiled)).to(found.dtype.element_ty))


def sampling(out: Tensor, count: int) -> Launch:
    """Fills `found` with `count` elements, then for each workgroup 0, or NaN if it saw one."""
    bits = f"i{8 * size_of(out.encoding)}"
    arguments = [
        pointer("out", bits, tensor=out.name),
        pointer("offsets", "i64"),
        pointer("found", bits),
        integer("elements", out.elements),
        integer("count", count),
    ]
    constants = {"EXPONENT": _EXPONENTS.get(out.encoding, 0), "BLOCK": _BLOCK}
    groups = groups_for(out.elements, _BLOCK)
    return Launch.of(sample_output, groups, arguments, constants, unpipelined(4))
