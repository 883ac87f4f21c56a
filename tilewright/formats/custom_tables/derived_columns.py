"""Derives native columns from other ones: shapes, transposes, routine names and kernel names.

Tables of results and tables of shapes share these rules.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES
from tilewright.core.status import Status
from tilewright.formats import cells
from tilewright.formats.problems import ReadContext, normalise_dtype
from tilewright.formats.results import TEXT_COLUMNS
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import PARSE_ERROR, TextTable, read_table
from tilewright.formats.tool_output.tensile_names import VARIANT_FIELDS, variant_columns

_KERNEL_NAME_COLUMNS = ("kernel_name", "kernel", "solution", "name", "tile")
_SIZE_GROUP = re.compile(r"(?<!\d)\d{1,9}(?:x\d{1,9})+")
_MIN_TILE = 8  # smaller numbers are likelier to count warps, stages or scales
_SPLIT_PATTERN = r"(?i)(?:_GSU|split_?k[_=]?)([1-9]\d{0,4})"

SHAPE_PATTERN = r"\s*[xX\u00d7]\s*".join([r"([0-9]{1,30})"] * 3)

_TRANSPOSES = {"true": "t", "false": "n", "1": "t", "0": "n", "c": "t"}
_TRUE = ("true", "t", "yes", "y", "1", "1.0")
_PASSES = (*_TRUE, "ok", "pass", "passed", "success", "correct", "no_check", "skipped")
_PASS_OR_FAIL = {"pass", "passed", "ok", "fail", "failed"}
_VERDICTS = {*_PASSES, *_PASS_OR_FAIL, "false", "f", "no", "n", "0", "0.0", "wrong", "incorrect"}
_SUCCESS_NAME = re.compile(
    r"(is_?|(check|verify|output|result|run|test|accuracy|correctness|numerics|ref|all)_)?"
    r"(ok|okay|good|pass(ed|es)?|success(ful)?|succeeded|correct(ness)?|valid(ated|ation)?"
    r"|verif(y|ied|ication)|check(ed)?|accura(te|cy)|all_?close|match(es|ed)?)(_(check|result|ref))?"
)
_FAILURE_NAME = re.compile(
    r"((is|has)_?|\w*check_)?(fail(ed|ure)?|wrong|incorrect|invalid|mismatch(ed)?|bad|errored)|has_error"
)
_ORDERS = r"(?i)^(r|row|c|col|column)([-_ ]?major)?$"
_TOTAL = r"(?i)^(.* )?(sub-?)?totals?\b|^(gesamt|summe|合计|总计|合計)"
_STATISTIC = r"(?i)^(sum|average|avg|mean|median|geomean|min|max)\W*$"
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
    tile_schema = dict.fromkeys(TILE_AXES, pl.String)
    parsed = distinct.with_columns(
        *pl.from_dicts(list(map(_tile_cells, distinct["name"])), tile_schema),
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


def tile_in_name(name: str) -> tuple[int, ...]:
    """Return the first MxNxK in a kernel's name that can be its tile, or () if there is none.

    Names also list scale blocks, warps and flags that way. CK puts the thread count before a tile.
    """
    groups = [tuple(map(int, group.split("x"))) for group in _SIZE_GROUP.findall(name)]
    tiles = [g[-3:] for g in groups if len(g) == 3 or (len(g) == 4 and g[0] and not g[0] % 32)]
    likely = (tile for tile in tiles if min(tile) >= _MIN_TILE)
    return next(likely, None) or next((tile for tile in tiles if max(tile) >= _MIN_TILE), ())


def _tile_cells(name: str) -> dict[str, str]:
    exact = re.search(r"_MT(\d+)x(\d+)x(\d+)", name) or re.fullmatch(
        r"(\d+)x(\d+)(?:x(\d+))?", name
    )
    sizes = exact.groups() if exact else map(str, tile_in_name(name))
    return dict(zip(TILE_AXES, sizes, strict=False))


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


def without_totals(table: TextTable, context: ReadContext) -> TextTable:
    """Leave out a spreadsheet's rows of totals and averages."""
    first_cell = table.frame.select(pl.coalesce(table.columns)).to_series()
    is_total, is_statistic = (first_cell.str.contains(words) for words in (_TOTAL, _STATISTIC))
    if context.options.dims:  # an op may be called sum or max
        is_statistic &= first_cell.is_unique()
    # A row of totals leaves cells empty that the row above it fills.
    is_gap = pl.col(table.columns).is_null() & pl.col(table.columns).shift().is_not_null()
    has_gap = table.frame.select(pl.any_horizontal(is_gap)).to_series()
    is_summary = (is_total & (2 * is_total.sum() <= len(is_total))) | (is_statistic & has_gap)
    sizes = [name for name in "mnk" if name in table.columns]
    if len(has_gap) > 2 and has_gap[-1] and len(sizes) == 3:  # it may have no label
        columns = (table.column(name).cast(pl.Int64, strict=False) for name in sizes)
        if all(column[-1] and column[:-1].sum() == column[-1] for column in columns):
            is_summary = is_summary.scatter(len(is_summary) - 1, True)
    return context.omit_rows(table, is_summary, "rows of totals")


def layout_renames(table: TextTable) -> dict[str, str]:
    """Return native names for the columns whose cells show that they give the layout.

    The name alone does not: `B` can be the batch, and `tB` a thread block.
    """

    def holds(name: str, pattern: str) -> bool:
        values = table.column(name).drop_nulls().unique()
        return len(values) > 0 and values.str.contains(pattern).all()

    renames = {}
    for name in table.columns:
        if re.fullmatch(r"(trans|transposes?|op)_?(ab)?", name) and holds(name, "(?i)^[nt]{2}$"):
            renames[name] = "layout"
        elif match := re.fullmatch(r"(?:([a-z]*?)_?([abc])|([abc])_?([a-z]+))", name):
            word, operand = match[1] or match[4] or "", match[2] or match[3]
            flags = "true|false|0|1|" * bool(re.fullmatch("trans|transposed?", word))
            flags += "true|false|" * (word == "t")
            if word in ("", "layout", "order", "major") and holds(name, _ORDERS):
                renames[name] = f"order_{operand}"
            elif operand != "c" and holds(name, f"(?i)^({flags}[ntc])$"):
                renames[name] = f"trans_{operand}"
    natives = list(renames.values())
    is_paired = {
        kind: natives.count(f"{kind}_a") == natives.count(f"{kind}_b") == 1
        for kind in ("order", "trans")
    } | {"layout": natives.count("layout") == 1}
    return {
        name: native
        for name, native in renames.items()
        if is_paired[native.partition("_")[0]] and native not in table.columns
    }


def with_layout(table: TextTable, context: ReadContext, advice: str) -> TextTable:
    """Fill in the layout from transposes or orders. `advice` says how to ask for row-major."""
    if {"order_a", "order_b"} <= set(table.columns):
        a, b, c = (table.column(f"order_{x}").str.to_lowercase().str.head(1) for x in "abc")
        table = table.with_columns(
            layout=table.column("layout").fill_null(a + b + c.fill_null("r"))
        )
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


def with_verdicts(table: TextTable, kept: Collection[str]) -> TextTable:
    """Mark as wrong each row that failed a check, and drop the columns of checks not in `kept`."""
    for name in table.columns:
        if (name in kept and name != "passed") or not is_verdict(table, name):
            continue
        words = table.column(name).str.to_lowercase()
        failed = words.is_in(_TRUE) if _FAILURE_NAME.fullmatch(name) else ~words.is_in(_PASSES)
        status = pl.when(failed).then(pl.lit(Status.WRONG.value)).otherwise(table.column("status"))
        table = replace(table, frame=table.frame.with_columns(status=status).drop(name))
    return table


def is_verdict(table: TextTable, name: str) -> bool:
    """Return whether a column is a check, by its name with yes or no, or by pass or fail alone."""
    if name == "passed" or name in (*TEXT_COLUMNS, "status"):
        return name == "passed"
    values = table.column(name).drop_nulls()
    if _SUCCESS_NAME.fullmatch(name) or _FAILURE_NAME.fullmatch(name):
        # One odd cell must not turn a check into an axis, but a score such as 0.99 is no check.
        words = set(values.unique().str.to_lowercase())
        return bool(words) and (words <= _VERDICTS or any(map(str.isalpha, words & _VERDICTS)))
    if values.is_empty() or values[0].lower() not in _PASS_OR_FAIL:
        return False
    return set(values.unique().str.to_lowercase()) <= _PASS_OR_FAIL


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
