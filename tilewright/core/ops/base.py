"""Defines what sampling, storage and learning know about a problem, whatever its op."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from tilewright.core.dtypes import default_out_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash

MAX_SIZE = 2**63 - 1
BUILT_IN_TAGS = ("dtype", "layout", "out_dtype", "bias", "scaling")

_AUDIT_ONE_IN = 8


class Shape(NamedTuple):
    """The sizes of the GEMM that is equivalent to a problem of a built-in op."""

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


def check_sizes(sizes: Shape | Mapping[str, int]) -> None:
    for name, size in (sizes._asdict() if isinstance(sizes, Shape) else sizes).items():
        if not 1 <= size <= MAX_SIZE:
            raise TilewrightError(f"{name} is {size}, and a size must be from 1 to 2^63 - 1.")


@dataclass(frozen=True, order=True)
class Variant:
    """A problem without its sizes. Each variant of a family has its own policy.

    A built-in op fills the fields up to `scaling`. Any other op has the last two, and repeats its
    `dtype` tag if it has one.
    """

    op: str
    dtype: str
    layout: str
    out_dtype: str
    bias: bool = False
    scaling: str = "none"
    named_tags: tuple[tuple[str, str], ...] = ()
    named_dims: tuple[str, ...] = ()

    @property
    def has_shape(self) -> bool:
        """Whether the sizes are a GEMM's `Shape`. Only then do tiles and split-K have a meaning."""
        return bool(self.layout)

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the sizes, in order."""
        return Shape._fields if self.has_shape else self.named_dims

    @property
    def tags(self) -> dict[str, Any]:
        """All that is fixed about the variant's problems, besides the op."""
        if not self.has_shape:
            return dict(self.named_tags)
        return {name: getattr(self, name) for name in BUILT_IN_TAGS}

    def is_audit(self, sizes: Sequence[int]) -> bool:
        """Return whether these sizes are held out for scoring, whatever their order and tags."""
        if self.has_shape:
            return Shape(*sizes).is_audit
        named = sorted(zip(self.dims, map(int, sizes), strict=True))
        return int(stable_hash("audit", named), 16) % _AUDIT_ONE_IN == 0

    def to_json(self) -> dict[str, Any]:
        if self.has_shape:
            return {"op": self.op, **self.tags}
        return asdict(self)

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        tags, dims = map(tuple, entry.get("named_tags", ())), entry.get("named_dims", ())
        return cls(**{**entry, "named_tags": tuple(tags), "named_dims": tuple(dims)})

    @property
    def name(self) -> str:
        """A name such as `fp16_rcr` or `causal=true,dtype=fp16`, which tells apart an op's tags."""
        if not self.has_shape:
            return ",".join(f"{name}={value}" for name, value in self.named_tags) or "default"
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

    EXAMPLE: ClassVar[str]  # an example key, for error messages

    if TYPE_CHECKING:  # a built-in op's class has its name, and any other op's problem has it

        @property
        def op(self) -> str: ...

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
    def variant(self) -> Variant: ...

    @property
    def shape(self) -> Shape:
        """The equivalent GEMM's sizes. Code that serves every op reads `sizes` instead."""
        raise TypeError(f"{self.key} has no GEMM shape")

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes, in the order of `variant.dims`."""
        return self.shape

    @property
    def dims(self) -> dict[str, int]:
        return dict(zip(self.variant.dims, self.sizes, strict=True))

    @property
    def is_audit(self) -> bool:
        return self.variant.is_audit(self.sizes)

    @property
    def flops(self) -> float:
        """The number of operations, or 0 if it is not known."""
        return 0.0

    @property
    def bytes_moved(self) -> float:
        """The traffic if each input is read and each output written once, or 0 if not known."""
        return 0.0

    def with_row_major_c(self) -> Self:
        """Return the equivalent problem, on the same memory, whose output is row-major."""
        return self


class BareProblem(NamedTuple):
    """A problem reduced to its sizes and variant, which is all that a model or a policy reads."""

    sizes: tuple[int, ...]
    variant: Variant

    @property
    def shape(self) -> Shape:
        return Shape(*self.sizes)

    @property
    def dims(self) -> dict[str, int]:
        return dict(zip(self.variant.dims, self.sizes, strict=True))


ProblemLike = Problem | BareProblem
