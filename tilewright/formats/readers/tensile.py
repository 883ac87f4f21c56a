"""Reads Tensile's benchmark CSV: a row for each problem, a column of GFLOP/s for each solution."""

import csv
import itertools
import re
from collections.abc import Collection, Sequence

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.formats import cells
from tilewright.formats.problems import ReadContext, ReadOptions, read_problems
from tilewright.formats.readers import assembly
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import (
    HEADER_SEARCH_LINES,
    LINE,
    PARSE_ERROR,
    TextTable,
    column_name,
    delimited,
)
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output import tensile_names

NAME = "Tensile benchmark CSV"
FAMILY = "tensile"

_SIZES = {"sizei": "m", "sizej": "n", "sizek": "batch", "sizel": "k", "totalflops": "total_flops"}
_HEADER_WORDS = [re.compile(rf"(?i)\b{words}\b") for words in ("Size.?I", "Total.?Flops")]
_FLOPS_TOLERANCE = 0.01  # a spreadsheet keeps three digits of TotalFlops


def recognises(head: Sequence[str]) -> bool:
    return any(map(_is_header, head))


def _is_header(line: str) -> bool:
    return all(words.search(line) for words in _HEADER_WORDS)


def read(path: InputFile, options: ReadOptions, ignore: Collection[str] = ()) -> ParsedResults:
    context = ReadContext(options)
    table = _read_unpivoted(path)
    speed = cells.parse_floats(table, "gflops")
    never_launched = (speed == 0) | table.column("gflops").is_null()
    table = context.omit_rows(table, never_launched, "cells of solutions never launched")

    names = table.frame.select("solution")
    if not names["solution"].str.contains(r"_GSUn?\d").all():
        context.note("Where a name has no GSU, split_k is taken as 1.")
    variants = cells.map_distinct_rows(
        names.select(pl.col("solution").str.replace("_MT.*", "")),
        lambda row: tensile_names.variant_columns(row["solution"]),
        dict.fromkeys(tensile_names.VARIANT_FIELDS, pl.String),
    )
    problems = read_problems(table.with_columns(**variants.drop("fault").to_dict()), context)
    configs = assembly.read_configs(
        table, names, lambda row: tensile_names.solution_axes(row["solution"]), ignore
    )
    timings = _result_columns(table, problems["flops"])
    return assembly.assemble_results(
        table, context, variants.select("fault"), problems, configs, timings
    )


def _result_columns(table: TextTable, flops: pl.Series) -> pl.DataFrame:
    speed = cells.parse_floats(table, "gflops")
    mismatch = (cells.parse_floats(table, "total_flops") / flops - 1).abs() > _FLOPS_TOLERANCE
    return assembly.status_columns(
        (speed == -1, Status.WRONG, "Tensile gave -1: a failed check, or an unmet requirement"),
        (~speed.is_finite(), Status.CRASHED, "Tensile gave no finite speed"),
    ).with_columns(
        time_us=flops / speed / 1e3,
        family=pl.lit(FAMILY),
        notes=table.column("solution"),
        fault=pl.coalesce(
            assembly.cell_parse_errors(table, "gflops", speed),
            pl.when(mismatch).then(pl.lit("TotalFlops is not twice the product of the sizes")),
        ),
    )


def _read_unpivoted(path: InputFile) -> TextTable:
    """Read one row for each cell, since there can be tens of thousands of solution columns."""
    header = _read_header(path)
    names = [column_name(cell).replace("_", "") for cell in header.cells]
    solutions = {i: cell for i, cell in enumerate(header.cells) if cell.lower().startswith("cij")}
    where = f"{path}, line {header.rows_from}"
    if "gflopspercu" in names:
        raise TilewrightError(
            f"{where}: its speeds are for each CU in use, which does not give a time. "
            "Benchmark with PerformanceMetric: DeviceEfficiency."
        )
    if not solutions or not {"gflops", *_SIZES} <= set(names) or "sizem" in names:
        raise TilewrightError(
            f"{where}: Tensile's results for a GEMM have GFlops, SizeI to SizeL, TotalFlops and a "
            "column for each solution (Cijk_...). Give the file as Tensile wrote it."
        )
    solution = pl.Series("solution", solutions.values())
    frames = []
    for line, error, *row in delimited.split_rows(read_lines(path), header, path):
        text = pl.Series(values=row, dtype=pl.String).str.strip_chars().replace("", None)
        if text.null_count() == len(text):
            continue
        if text[max(solutions)] is None:  # so its last number may have lost digits too
            error = error or "the row ends before its last solution"
        sizes = {native: text[names.index(original)] for original, native in _SIZES.items()}
        frames.append(
            pl.DataFrame([solution, text.gather(list(solutions)).alias("gflops")]).with_columns(
                pl.lit(line, pl.Int64).alias(LINE),
                *(
                    pl.lit(v, pl.String).alias(name)
                    for name, v in {**sizes, PARSE_ERROR: error}.items()
                ),
            )
        )
    if not frames:
        raise TilewrightError(f"{path} has a header but no rows.")
    return TextTable(path, pl.concat(frames, rechunk=True), {}, locale_numbers=True)


def _read_header(path: InputFile) -> delimited.TableHeader:
    for number, line in enumerate(itertools.islice(read_lines(path), HEADER_SEARCH_LINES), 1):
        if _is_header(line):
            separator = next((mark for mark in ",;\t|" if mark in line), " ")
            try:
                row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise TilewrightError(
                    f"{path}, line {number}: {error}. Check its quotes."
                ) from None
            return delimited.TableHeader([cell.strip() for cell in row], separator, number, ())
    raise TilewrightError(
        f"{path} has no header with SizeI and TotalFlops. Give Tensile's own CSV."
    )
