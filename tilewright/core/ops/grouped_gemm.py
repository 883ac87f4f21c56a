"""Defines grouped GEMM: several GEMMs of different sizes in one launch."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from tilewright.core.dtypes import default_out_dtype, element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem, Shape, Variant, check_sizes
from tilewright.core.ops.gemm import parse_layout, transposed_layout

_NUMBER = "[0-9]{1,30}"
_RUN = rf"{_NUMBER}(?:\+{_NUMBER})*x{_NUMBER}x{_NUMBER}"


@dataclass(frozen=True)
class GroupedGemm(Problem):
    """The key writes n and k once for neighbours that share them: `12+40x512x256,3x64x64`."""

    op: ClassVar[str] = "grouped_gemm"
    EXAMPLE: ClassVar[str] = "grouped_gemm:bf16:rcr:96+7+310+99x4096x1024"

    groups: tuple[tuple[int, int, int], ...]  # the m, n and k of each
    dtype: str = "fp16"
    layout: str = "rcr"

    def __post_init__(self) -> None:
        if not self.groups:
            raise TilewrightError(f"A grouped GEMM needs a group. Write one like {self.EXAMPLE}.")
        for group in self.groups:
            check_sizes(Shape(*group))
        object.__setattr__(self, "dtype", parse_dtype(self.dtype))
        object.__setattr__(self, "layout", parse_layout(self.layout))

    @classmethod
    def of_experts(
        cls, rows: Iterable[int], n: int, k: int, dtype: str = "fp16", layout: str = "rcr"
    ) -> Self:
        """Return groups that differ only in their rows, leaving out experts with no rows."""
        return cls(tuple((m, n, k) for m in rows if m), dtype, layout)

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        if len(fields) != 3 or not re.fullmatch(f"{_RUN}(?:,{_RUN})*", fields[2]):
            raise TilewrightError(
                f"{':'.join([cls.op, *fields])!r} is not a grouped GEMM. Write one like "
                f"{cls.EXAMPLE}, with a comma before groups of another n or k."
            )
        runs = (run.split("x") for run in fields[2].split(","))
        groups = tuple((int(m), int(n), int(k)) for rows, n, k in runs for m in rows.split("+"))
        return cls(groups, fields[0], fields[1])

    @cached_property
    def key(self) -> str:
        runs = (
            f"{'+'.join(str(m) for m, _, _ in run)}x{n}x{k}"
            for (n, k), run in itertools.groupby(self.groups, lambda group: group[1:])
        )
        return f"{self.op}:{self.dtype}:{self.layout}:{','.join(runs)}"

    @property
    def shape(self) -> Shape:
        """The mean m and n, and the smallest k, so that a split of this k suits every group."""
        rows, columns, depths = zip(*self.groups, strict=True)
        count = len(self.groups)
        return Shape(-(-sum(rows) // count), -(-sum(columns) // count), min(depths), count)

    @property
    def variant(self) -> Variant:
        return Variant(self.op, self.dtype, self.layout, default_out_dtype(self.dtype))

    @property
    def flops(self) -> float:
        return 2.0 * sum(m * n * k for m, n, k in self.groups)

    @property
    def bytes_moved(self) -> float:
        inputs = sum((m + n) * k for m, n, k in self.groups) * element_bytes(self.dtype)
        outputs = sum(m * n for m, n, _ in self.groups) * element_bytes(self.variant.out_dtype)
        return float(inputs + outputs)

    def with_row_major_c(self) -> Self:
        if self.layout[2] == "r":
            return self
        groups = tuple((n, m, k) for m, n, k in self.groups)
        return replace(self, groups=groups, layout=transposed_layout(self.layout))
