"""Derives native columns from other ones: shapes, transposes, routine names and kernel names.

Tables of results and tables of shapes share these rules.
"""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES
from tilewright.formats import cells
from tilewright.formats.problems import ReadContext, normalise_dtype
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import PARSE_ERROR, TextTable, read_table
from tilewright.formats.tool_output.tensile_names import VARIANT_FIELDS, variant_columns

_KERNEL_NAME_COLUMNS = ("kernel_name", "kernel", "solution", "name", "tile")
# In order: Tensile's macro tile, CK's thread count and tile, any three sizes, and just two sizes.
_TILE_PATTERNS = [
    pattern.replace("#", r"(\d{1,4})")
    for pattern in (r"_MT#x#x#", r"\d+x#x#x#", r"(?:^|\D)#x#x#", r"^#x#$")
]
_SPLIT_PATTERN = r"(?i)(?:_GSU|split_?k[_=]?)([1-9]\d{0,4})"

SHAPE_PATTERN = r"\s*[xX\u00d7]\s*".join([r"([0-9]{1,30})"] * 3)

_TRANSPOSES = {"true": "t", "false": "n", "1": "t", "0": "n", "c": "t"}
_ROW_MAJOR = {"nn": "rrr", "nt": "rcr", "tn": "crr", "tt": "ccr"}


def _is_solution_list_header(names: Sequence[str]) -> bool:
    return sorted(names) == ["name", "solution_id"]


def read_solution_list(path: InputFile) -> TextTable | None:
    """Return the table if it has just the columns `solution_id` and `name`, or else None."""
    try:
        return read_table(path, _is_solution_list_header, "solution_id and name")
    except TilewrightError:
        return None


def with_axes_from_kernel_names(table: TextTable, context: ReadContext) -> TextTable:
    """Fill in the tile, the split and Tensile's types from each row's kernel name."""
    names = _kernel_names(table, context)
    if names is None:
        return table
    distinct = names.drop_nulls().unique().alias("name").to_frame()
    parsed = distinct.with_columns(
        **{
            axis: pl.coalesce(pl.col("name").str.extract(tile, group) for tile in _TILE_PATTERNS)
            for group, axis in enumerate(TILE_AXES, 1)
        },
        **{SPLIT_AXIS: pl.col("name").str.extract(_SPLIT_PATTERN)},
    )
    if (prefixes := distinct["name"].str.extract("^(Cijk_.*?)_MT")).is_not_null().any():
        variants = cells.map_distinct_rows(
            prefixes.to_frame(), _tensile_variant, dict.fromkeys(VARIANT_FIELDS, pl.String)
        )
        parsed = parsed.with_columns(*variants.drop("fault"))
    parsed = names.alias("name").to_frame().join(parsed, "name", "left", maintain_order="left")
    stated = (column for column in parsed.drop("name") if column.is_not_null().any())
    return table.with_columns(**{c.name: table.column(c.name).fill_null(c) for c in stated})


def _tensile_variant(row: dict[str, Any]) -> dict[str, str | None]:
    return variant_columns(row["name"]) if row["name"] else {}


def _kernel_names(table: TextTable, context: ReadContext) -> pl.Series | None:
    """Return each row's kernel name, from the table or from a solution list beside it."""
    for column in _KERNEL_NAME_COLUMNS:
        if column in table.columns:
            return table.column(column)
    # The list for x_timings.csv is x_solutions.csv.
    list_name = re.sub("timings|results", "solutions", table.path.name)
    if "solution_id" not in table.columns or list_name == table.path.name:
        return None
    path = table.path.with_name(list_name)
    if not (path.is_file() and (listed := read_solution_list(path))):
        return None
    context.note(f"The names of its solutions are in {list_name}.")
    rows = listed.frame.drop_nulls("solution_id").unique("solution_id", keep="first")
    ids = table.column("solution_id")
    return ids.replace_strict(rows["solution_id"], rows["name"], default=None)


def with_sizes(table: TextTable) -> TextTable:
    """Fill in m, n and k from a `shape` or `problem` cell of the form MxNxK."""
    text = table.column("problem").fill_null(table.column("shape"))
    sizes = text.str.extract_groups(f"^{SHAPE_PATTERN}$").struct.unnest()
    is_shape = sizes.to_series().is_not_null()
    # Beside m, n and k, a `shape` column is only a label.
    problem = table.column("problem") if "m" in table.columns else text
    return table.with_columns(
        problem=problem.set(is_shape, None),
        **{name: table.column(name).fill_null(s) for name, s in zip("mnk", sizes, strict=True)},
    )


def with_layout(table: TextTable, context: ReadContext, advice: str) -> TextTable:
    """Fill in the layout from `trans_a` and `trans_b`. `advice` says how to ask for row-major."""
    a, b = (table.column(f"trans_{x}").str.to_lowercase().replace(_TRANSPOSES) for x in "ab")
    pair = (a.fill_null("") + b.fill_null("")).replace("", None)
    layout = table.column("layout").fill_null(pair)
    if context.options.row_major:
        layout = layout.str.to_lowercase().replace(_ROW_MAJOR)
    elif (pair.is_not_null() & table.column("layout").is_null()).any():
        context.note(
            "Its transposes are read as in BLAS, with column-major matrices: NT is crc. "
            f"For row-major ones, {advice}."
        )
    return table.with_columns(layout=layout)


def with_combined_dtype(table: TextTable) -> TextTable:
    """Merge `dtype` and `b_dtype`. They must be equal, or be the two 8-bit floats."""
    a, b = (
        table.column(name).replace(
            {t: _dtype_or_text(t) for t in table.column(name).drop_nulls().unique()}
        )
        for name in ("dtype", "b_dtype")
    )
    pair = a + "_" + b
    is_known = pair.is_in(("fp8_bf8", "bf8_fp8")).fill_null(False)
    mixed = pl.when((a != b) & ~is_known).then(
        pl.format("the inputs are of two types, {} and {}", a, b)
    )
    errors = pl.select(pl.coalesce(table.frame[PARSE_ERROR], mixed)).to_series()
    return table.with_columns(
        dtype=pair.zip_with(is_known, a.fill_null(b)), **{PARSE_ERROR: errors}
    )


def _dtype_or_text(text: str) -> str:
    try:
        return parse_dtype(normalise_dtype(text))
    except TilewrightError:
        return text


def is_other_routine(names: pl.Series) -> pl.Series:
    """Return whether each name is a routine other than a real GEMM, such as SYRK or ZGEMM."""
    lower = names.str.to_lowercase()
    is_gemm = lower.str.contains(r"gemm([^t]|$)|matmul") & ~lower.str.contains(r"(^|_)[cz]gemm")
    return (~is_gemm).fill_null(False)


def with_dtype_from_routine(table: TextTable) -> TextTable:
    """Fill in the dtype from a routine's name, as in sgemm."""
    names = table.column("function").str.extract(r"(?i)(?:^|_|blas)([sdh])gemm").str.to_lowercase()
    implied = names.replace({"s": "fp32", "d": "fp64", "h": "fp16"})
    return table.with_columns(dtype=table.column("dtype").fill_null(implied))
