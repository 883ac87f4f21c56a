"""Reads AITER's CSV files of shapes, and the lines in which it logs a shape while serving.

Both state C[M, N] = A[M, K] W[N, K]^T, row-major. The types follow from the family's name.
"""

import re
from dataclasses import dataclass

import polars as pl

from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.formats import cells
from tilewright.formats.problems import ReadContext, normalise_dtype
from tilewright.formats.shapes.calls import CallArguments, LoggedCall
from tilewright.formats.tables import TextTable

COLUMNS = ("q_dtype_w", "scaleab", "bpreshuffle")
MARK = r"\bshape\s+is\s+(?=[BM]\s*[:=])"

_LAYOUT = "rcr"
_FAMILY_FILE = re.compile(r"(?i)[\w.-]*(a8w8|a4w4|a16w16|bf16\w*tuned)[\w.-]*")


@dataclass(frozen=True)
class _AiterFamily:
    """The types and scaling that a name such as `a8w8_blockscale_untuned_gemm.csv` implies."""

    name: str = ""
    dtype: str | None = None
    default_dtype: str = "fp16"
    out_dtype: str | None = None
    scaling: str | None = None

    @property
    def is_preshuffled(self) -> bool:
        return "preshuffle" in self.name


def _parse_family(text: str) -> _AiterFamily:
    match = _FAMILY_FILE.search(text[:2000])
    if not match:
        return _AiterFamily()
    name = match[0].lower()
    if "a4w4" in name:
        return _AiterFamily(name, "fp4", out_dtype="bf16", scaling="block")
    if "a8w8" in name and "blockscale" in name:
        return _AiterFamily(name, "fp8", out_dtype="bf16", scaling="block")
    if "a8w8" in name:  # the same family serves int8 and fp8
        return _AiterFamily(name, None, "int8", "bf16", "rowwise")
    return _AiterFamily(name, "bf16" if "bf16" in name else None, "bf16")


def with_native_columns(table: TextTable, context: ReadContext) -> TextTable:
    """Map AITER's columns and family onto the native columns. Any other table is unchanged."""
    family = _parse_family(table.path.name)
    if not family.name and set(COLUMNS).isdisjoint(table.columns):
        return table
    stated = table.column("q_dtype_w").fill_null(table.column("dtype"))
    if stated.has_nulls():
        stated = stated.fill_null(context.dtype(family.dtype, family.default_dtype))
    if family.scaling or (family.dtype and table.column("dtype").has_nulls()):
        context.note(
            "The types and scaling that it leaves out are those of the family in its name."
        )
    is_preshuffled = _boolean_column(table, "bpreshuffle").fill_null(family.is_preshuffled)
    scaling = pl.when(_boolean_column(table, "scaleab")).then(pl.lit("tensor"))
    op = pl.when(is_preshuffled).then(pl.lit(GemmPreshuffle.op))
    return table.with_columns(
        dtype=stated,
        op=pl.coalesce(table.column("op"), op),
        layout=table.column("layout").fill_null(_LAYOUT),
        out_dtype=pl.coalesce(table.column("out_dtype"), pl.lit(family.out_dtype, pl.String)),
        scaling=pl.coalesce(table.column("scaling"), pl.lit(family.scaling, pl.String), scaling),
    )


def _boolean_column(table: TextTable, name: str) -> pl.Series:
    values = cells.parse_booleans(table, name)
    errors = f"{name} is '" + table.column(name) + "'"
    table.raise_first_error(errors.set(values.is_not_null(), None), "Write True or False.")
    return values


def read_call(text: str, context: ReadContext) -> LoggedCall:
    """Parse `shape is M:96, N:2688, K:6144, not found tuned config in a8w8_tuned_gemm.csv`."""
    fields = CallArguments.from_pairs(re.sub(r"(type\w*) +is +", r"\1=", text))  # "dtype is bf16"
    # A line for a tuned shape also names its kernel. Only the CSV's name gives the family.
    family = _parse_family(" ".join(re.findall(r"[\w.-]{1,200}\.csv", text)))
    m, n, k = (fields.size(name) for name in "mnk")
    is_preshuffled = family.is_preshuffled or fields.is_on("bpreshuffle")
    problem = (GemmPreshuffle if is_preshuffled else Gemm)(
        m,
        n,
        k,
        dtype=context.dtype(
            fields.text("q_dtype_w", "dtype") or family.dtype, family.default_dtype
        ),
        layout=context.layout(None, _LAYOUT),
        batch=fields.size("b", default=1),
        out_dtype=normalise_dtype(fields.text("otype", "outdtype") or family.out_dtype or ""),
        bias=fields.is_on("bias"),
        scaling=family.scaling or ("tensor" if fields.is_on("scaleab") else "none"),
    )
    return LoggedCall(problem)
