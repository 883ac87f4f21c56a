"""Reads each row's problem from a `problem` column or from its sizes, and fills in defaults."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.ops import OPS, parse_op, parse_problem
from tilewright.core.ops.base import BUILT_IN_TAGS, Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.formats import cells
from tilewright.formats.results import PROBLEM_COLUMNS, NotResultsError, problem_columns
from tilewright.formats.tables import PARSE_ERROR, TextTable

DEFAULT_DTYPE, DEFAULT_LAYOUT = "fp16", "rcr"

_TEXT_FIELDS = ("problem", "op", "dtype", "out_dtype", "layout", "scaling")
_SIZE_FIELDS = ("m", "n", "k", "batch")
# An encoding (OCP or FNUZ) belongs to the device that made the file, not to the problem.
_NARROW_FLOATS = {
    "fp8": r"(float8|fp8|f8)_(e4m3\w*|fnuz(_r)?)",
    "bf8": r"(float8|fp8)_e5m2\w*|bf8_fnuz(_r)?",
    "fp4": r"float4_e2m1\w*|fp4x2|f4_r",
}


@dataclass(frozen=True)
class ReadOptions:
    """The user's defaults for rows that leave something out, and how to read a custom table."""

    dtype: str | None = None
    layout: str | None = None
    columns: tuple[tuple[str, str], ...] = ()  # pairs of a native name and the file's name
    row_major: bool = False  # whether the file's transposes refer to row-major matrices
    op: str | None = None
    dims: tuple[str, ...] = ()  # the columns that hold a named problem's sizes
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        names = (*self.dims, *self.tags)
        if not all(map(str.strip, names)):
            raise TilewrightError("--dims or --tags has an empty name. Write --dims rows,cols.")
        if self.tags and not self.dims:
            raise TilewrightError("--tags needs --dims, which names the columns of the sizes.")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise TilewrightError(f"{repeated[0]} is given twice in --dims and --tags.")

    @property
    def has_gemm_dims(self) -> bool:
        return {name.lower() for name in self.dims} - {"batch"} == set("mnk")

    @property
    def allows_gemm(self) -> bool:
        """Whether `dims` and `tags`, if given, are those that a built-in GEMM has."""
        tags = {name.lower() for name in self.tags}
        return not self.dims or (self.has_gemm_dims and tags <= set(BUILT_IN_TAGS))


@dataclass
class ReadContext:
    """Supplies defaults while one file is read, and records assumptions and omitted rows."""

    options: ReadOptions
    omitted: Counter[str] = field(default_factory=Counter)  # rows left out, by kind
    _notices: dict[str, None] = field(default_factory=dict)

    def dtype(self, stated: str | None, default: str = DEFAULT_DTYPE) -> str:
        return normalise_dtype(stated or self.options.dtype or self._assume("dtype", default))

    def layout(self, stated: str | None, default: str = DEFAULT_LAYOUT) -> str:
        return stated or self.options.layout or self._assume("layout", default)

    def omit_rows(self, table: TextTable, unwanted: pl.Series, kind: str) -> TextTable:
        """Return the table without the `unwanted` rows, and count them."""
        return table.filter(self.kept_rows(table, unwanted, kind))

    def kept_rows(self, table: TextTable, unwanted: pl.Series, kind: str) -> pl.Series:
        """Return whether each row stays, and count those that do not. Unreadable rows stay."""
        unwanted = unwanted.fill_null(False) & table.frame[PARSE_ERROR].is_null()
        if unwanted.any():
            if unwanted.all():
                raise NotResultsError(
                    f"{table.path} has only {kind}, so there is nothing to import."
                )
            self.omitted[kind] += int(unwanted.sum())
        return ~unwanted

    def note(self, notice: str) -> None:
        self._notices[notice] = None

    @property
    def notices(self) -> tuple[str, ...]:
        return tuple(self._notices)

    def _assume(self, name: str, default: str) -> str:
        self.note(f"Where it gives no {name}, {default} is assumed. --{name} sets another.")
        return default


def normalise_dtype(text: str) -> str:
    """Map a vendor's name for a narrow float to ours: `torch.float8_e4m3fnuz` gives `fp8`.

    Other names are returned unchanged, for `parse_dtype`.
    """
    name = text.lower().removeprefix("torch.")
    return next(
        (dtype for dtype, pattern in _NARROW_FLOATS.items() if re.fullmatch(pattern, name)), text
    )


def read_named_problems(table: TextTable) -> pl.DataFrame:
    """Return `PROBLEM_COLUMNS` and `fault` for each row, from the `problem` column alone."""

    def columns_of(row: dict[str, Any]) -> dict[str, object]:
        if not row["problem"]:
            raise TilewrightError("problem is missing")
        return problem_columns(parse_problem(row["problem"]))

    return cells.map_distinct_rows(table.column("problem").to_frame(), columns_of, PROBLEM_COLUMNS)


def read_problems(table: TextTable, context: ReadContext) -> pl.DataFrame:
    """Return `PROBLEM_COLUMNS` and `fault` for each row."""
    keys = pl.DataFrame(
        [
            *(table.column(name) for name in _TEXT_FIELDS),
            *(cells.parse_integers(table, name) for name in _SIZE_FIELDS),
            cells.parse_booleans(table, "bias"),
            *(table.column(name).alias(f"{name} text") for name in (*_SIZE_FIELDS, "bias")),
        ]
    )
    return cells.map_distinct_rows(
        keys, lambda row: problem_columns(_problem_from_row(row, context)), PROBLEM_COLUMNS
    )


def _problem_from_row(row: dict[str, Any], context: ReadContext) -> Problem:
    for name in (*_SIZE_FIELDS, "bias"):
        if row[name] is None and (text := row[f"{name} text"]):
            expected = "true or false" if name == "bias" else "a whole number below 2^63"
            raise TilewrightError(f"{name} is {text!r}, not {expected}")
    if row["problem"]:
        problem = parse_problem(row["problem"])
        for name, size in problem.shape._asdict().items():
            if row[name] not in (None, size):
                raise TilewrightError(f"{name} is {row[name]}, but the problem is {problem.key}")
        return problem
    try:
        op_type = OPS[parse_op(row["op"] or Gemm.op)]
    except TilewrightError as error:
        raise TilewrightError(f"{error} For any other op, name its sizes with --dims") from None
    if not issubclass(op_type, Gemm):
        raise TilewrightError(
            f"m, n and k do not describe a {op_type.op}. "
            f"Give a problem column, as in {op_type.EXAMPLE}"
        )
    if missing := [name for name in "mnk" if row[name] is None]:
        raise TilewrightError(f"{missing[0]} is missing")
    return op_type(
        row["m"],
        row["n"],
        row["k"],
        dtype=context.dtype(row["dtype"]),
        layout=context.layout(row["layout"]),
        batch=1 if row["batch"] is None else row["batch"],
        out_dtype=normalise_dtype(row["out_dtype"] or ""),
        bias=bool(row["bias"]),
        scaling=(row["scaling"] or "none").lower(),
    )
