"""The ways to write a problem that tables of results and tables of shapes share."""

import polars as pl

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.formats.problems import Gaps, plain_dtype
from tilewright.formats.tables import FAULT, Table

SHAPE = r"\s*[xX\u00d7]\s*".join([r"([0-9]{1,30})"] * 3)

_TRANSPOSES = {"true": "t", "false": "n", "1": "t", "0": "n", "c": "t"}
_ROW_MAJOR = {"nn": "rrr", "nt": "rcr", "tn": "crr", "tt": "ccr"}


def with_sizes(table: Table) -> Table:
    """A `shape` or `problem` cell may be MxNxK."""
    text = table.column("problem").fill_null(table.column("shape"))
    sizes = text.str.extract_groups(f"^{SHAPE}$").struct.unnest()
    is_shape = sizes.to_series().is_not_null()
    # Beside m, n and k, a `shape` column is only a label.
    problem = table.column("problem") if "m" in table.columns else text
    return table.with_columns(
        problem=problem.set(is_shape, None),
        **{name: table.column(name).fill_null(s) for name, s in zip("mnk", sizes, strict=True)},
    )


def with_layout(table: Table, gaps: Gaps, cure: str) -> Table:
    """The layout from `trans_a` and `trans_b`. `cure` says how to have them read as row-major."""
    a, b = (table.column(f"trans_{x}").str.to_lowercase().replace(_TRANSPOSES) for x in "ab")
    pair = (a.fill_null("") + b.fill_null("")).replace("", None)
    layout = table.column("layout").fill_null(pair)
    if gaps.defaults.row_major:
        layout = layout.str.to_lowercase().replace(_ROW_MAJOR)
    elif (pair.is_not_null() & table.column("layout").is_null()).any():
        gaps.note(
            "Its transposes are read as in BLAS, with column-major matrices: NT is crc. "
            f"For row-major ones, {cure}."
        )
    return table.with_columns(layout=layout)


def with_second_dtype(table: Table) -> Table:
    """A problem has one type for both inputs, unless they are the two 8-bit floats."""
    a, b = (
        table.column(name).replace({t: _dtype(t) for t in table.column(name).drop_nulls().unique()})
        for name in ("dtype", "b_dtype")
    )
    pair = a + "_" + b
    is_known = pair.is_in(("fp8_bf8", "bf8_fp8")).fill_null(False)
    mixed = pl.when((a != b) & ~is_known).then(
        pl.format("the inputs are of two types, {} and {}", a, b)
    )
    fault = pl.select(pl.coalesce(table.frame[FAULT], mixed)).to_series()
    return table.with_columns(dtype=pair.zip_with(is_known, a.fill_null(b)), **{FAULT: fault})


def _dtype(text: str) -> str:
    try:
        return parse_dtype(plain_dtype(text))
    except TilewrightError:
        return text


def is_other_routine(names: pl.Series) -> pl.Series:
    """Whether each name is that of a routine such as SYRK, or a complex GEMM."""
    lower = names.str.to_lowercase()
    is_gemm = lower.str.contains(r"gemm([^t]|$)|matmul") & ~lower.str.contains(r"(^|_)[cz]gemm")
    return (~is_gemm).fill_null(False)


def with_routines_dtype(table: Table) -> Table:
    names = table.column("function").str.extract(r"(?i)(?:^|_|blas)([sdh])gemm").str.to_lowercase()
    implied = names.replace({"s": "fp32", "d": "fp64", "h": "fp16"})
    return table.with_columns(dtype=table.column("dtype").fill_null(implied))
