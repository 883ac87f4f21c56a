"""Lists the built-in ops, and parses the text form of their problems."""

from functools import lru_cache

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops.base import Problem
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.ops.fft import Fft
from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.core.ops.named import NamedProblem

OPS: dict[str, type[Problem]] = {
    problem_type.op: problem_type
    for problem_type in (Gemm, GemmPreshuffle, GemmMultiD, GroupedGemm, ConvBwdWeight, Fft)
}

_ALIASES = {"gemm_universal": "gemm"}


def op_name(text: str) -> str:
    """Return a built-in op's name, however it is spelt, and any other op's name as it is."""
    name = text.strip().lower()
    name = _ALIASES.get(name, name)
    return name if name in OPS else text.strip()


def parse_op(text: str) -> str:
    """Return the name of a built-in op, or raise."""
    if (name := op_name(text)) not in OPS:
        raise unknown_name_error("op", text, OPS)
    return name


def is_named_key(text: str) -> bool:
    """Return whether `text` has the form of a `NamedProblem`'s key."""
    _, *fields = text.split(":")
    return bool(fields) and all("=" in field for field in fields)


@lru_cache(maxsize=1 << 16)
def parse_problem(text: str) -> Problem:
    """Return the problem whose `Problem.key` is `text`. A built-in op's may be in any case."""
    if is_named_key(text):
        return NamedProblem.parse(text.split(":"))
    op, *fields = text.strip().lower().split(":")
    if not fields:
        example = OPS.get(op, Gemm).EXAMPLE
        raise TilewrightError(f"{text!r} is not a problem. Write one like {example}.")
    return OPS[parse_op(op)].parse(fields)
