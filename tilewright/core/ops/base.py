"""Defines what sampling, storage and learning know about a problem, whatever its op."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from tilewright.core.dtypes import default_out_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash

MAX_SIZE = 2**63 - 1

_AUDIT_ONE_IN = 8


class Shape(NamedTuple):
    """The sizes of the GEMM that is equivalent to a problem."""

    m: int
    n: int
    k: int
    batch: int = 1

    @property
    def is_audit(self) -> bool:
        """Whether these sizes are held out for scoring, and so are never trained on.

        A hash of m, n and k decides, so every day, import and machine agrees without a stored list.
        The same sizes in another dtype, or transposed, cannot leak into training.
        """
        return int(stable_hash("audit", sorted((self.m, self.n)), self.k), 16) % _AUDIT_ONE_IN == 0


def check_sizes(shape: Shape) -> None:
    for name, size in zip(shape._fields, shape, strict=True):
        if not 1 <= size <= MAX_SIZE:
            raise TilewrightError(f"{name} is {size}, and a size must be from 1 to 2^63 - 1.")


@dataclass(frozen=True, order=True)
class Variant:
    """A problem without its sizes. Each variant of a family has its own policy."""

    op: str
    dtype: str
    layout: str
    out_dtype: str
    bias: bool = False
    scaling: str = "none"

    @property
    def name(self) -> str:
        """A name such as `fp16_rcr`, with a suffix for each property that is not the default."""
        parts = [self.dtype, self.layout]
        if self.out_dtype != default_out_dtype(self.dtype):
            parts += ["out", self.out_dtype]
        if self.bias:
            parts.append("bias")
        if self.scaling != "none":
            parts += ["scaling", self.scaling]
        return "_".join(parts)


class Problem(ABC):
    """An op with its sizes and types. Subclasses are frozen dataclasses."""

    op: ClassVar[str]
    EXAMPLE: ClassVar[str]  # an example key, for error messages

    @classmethod
    @abstractmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        """Parse the colon-separated fields that follow the op in `key`."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The text form, which identifies the problem wherever it is stored."""

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def variant(self) -> Variant: ...

    @property
    @abstractmethod
    def flops(self) -> float: ...

    @property
    @abstractmethod
    def bytes_moved(self) -> float:
        """The minimum memory traffic: each input is read once and each output written once."""

    def with_row_major_c(self) -> Self:
        """Return the equivalent problem, on the same memory, whose output is row-major."""
        return self


class BareProblem(NamedTuple):
    """A problem reduced to its sizes and variant, which is all that a model or a policy reads."""

    shape: Shape
    variant: Variant


ProblemLike = Problem | BareProblem
