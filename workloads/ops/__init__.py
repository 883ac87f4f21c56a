"""The ops, one file each, and the text form of their problems."""

from functools import lru_cache

from workloads.errors import TilewrightError, unknown
from workloads.ops.base import Problem
from workloads.ops.conv_bwd_weight import ConvBwdWeight
from workloads.ops.fft import Fft
from workloads.ops.gemm import Gemm
from workloads.ops.gemm_multi_d import GemmMultiD
from workloads.ops.gemm_preshuffle import GemmPreshuffle
from workloads.ops.grouped_gemm import GroupedGemm

OPS: dict[str, type[Problem]] = {
    kind.op: kind for kind in (Gemm, GemmPreshuffle, GemmMultiD, GroupedGemm, ConvBwdWeight, Fft)
}

_ALIASES = {"gemm_universal": "gemm"}


def parse_op(text: str) -> str:
    name = text.strip().lower()
    name = _ALIASES.get(name, name)
    if name not in OPS:
        raise unknown("op", text, OPS)
    return name


@lru_cache(maxsize=1 << 16)
def parse_problem(text: str) -> Problem:
    """The inverse of `Problem.key`."""
    op, *fields = text.strip().lower().split(":")
    if not fields:
        example = OPS.get(op, Gemm).EXAMPLE
        raise TilewrightError(f"{text!r} is not a problem. Write one like {example}.")
    return OPS[parse_op(op)].parse(fields)
