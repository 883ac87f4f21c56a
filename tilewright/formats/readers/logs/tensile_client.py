"""Reads the Tensile client's log: a CSV line for each problem and solution, amid build output."""

import contextlib
import datetime as dt
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import AxisValue
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.formats import csv_lines
from tilewright.formats.problems import ReadContext
from tilewright.formats.readers.tensile import FAMILY
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output import tensile_names
from tilewright.formats.tool_output.result import OmittedResult, ToolResult, parse_float, parse_int

_HEADER = re.compile(r'"?\brun"?([,;\t|]) ?"?problem.progress\W', re.IGNORECASE)
_ROW = re.compile(r'"?\b\d{1,9}"?([,;\t|]) ?"?\d+/\d+"?\1 ?"?\d+/\d+"?\1')
MARK = rf'[^"]{{0,100}}?(?:{_ROW.pattern} ?"?Contraction|{_HEADER.pattern})'

# For result lines that were copied without their header. Releases differ in what lies between.
_FIRST_COLUMNS = ["run", "problem_progress", "solution_progress", "operation", "problem_sizes"]
_FROM_SOLUTION = ["solution", "validation", "time_us", "gflops", "", "", "", "num_cus"]
_OPERATION = re.compile(r"Contraction_l_A(ilk|lik)C?_B(ljk|jlk)C?_Cijk_Dijk")
_SIZES = re.compile(r"\((#), ?(#), ?(#), ?(#)\)".replace("#", r"\d{1,18}"))
_FAILURES = {
    "FAILED": Status.WRONG,
    "FAILED_CONV": Status.WRONG,
    "INVALID": Status.CRASHED,
    "DID_NOT_SATISFY_ASSERTS": Status.UNSUPPORTED,
    "WRONG_HARDWARE": Status.UNSUPPORTED,
}
_PREFIX_LENGTH = 160  # characters: what a job runner puts before a line, and the first cells


def parse(path: InputFile, context: ReadContext) -> Iterator[ToolResult]:
    header: list[str] = []
    problem_of = lru_cache(maxsize=1 << 12)(lambda *cells: _problem(*cells, context=context))
    axes_of = lru_cache(maxsize=1 << 14)(_axes)
    for line_number, line in enumerate(read_lines(path), 1):
        lead = line[:_PREFIX_LENGTH].lower()
        if ("contraction" in lead or lead[:1].isdigit()) and (start := _ROW.search(lead)):
            result = ToolResult(line_number, line, family=FAMILY)
            with result.capture_errors():
                row = _cells_by_name(header, csv_lines.split_cells(line[start.start() :], start[1]))
                name = result.kernel = row["solution"]
                result.problem = problem_of(
                    tensile_names.problem_type(name),
                    *(row.get(column) for column in ("operation", "problem_sizes", "bias_type")),
                )
                result.axes = axes_of(name, row.get("activation_type", "").lower())
                _fill_result(result, row)
            yield result
        elif "problem" in lead and (start := _HEADER.search(lead)):
            header = csv_lines.header_names(line[start.start() :], start[1])


def _cells_by_name(header: list[str], cells: Sequence[str]) -> dict[str, str]:
    if not header:
        at = next((i for i, cell in enumerate(cells) if cell.startswith("Cijk_")), 0)
        between = ["bias_type", "", "activation_type"] if at == 8 else [""] * (at - 5)
        header = [*_FIRST_COLUMNS, *between, *_FROM_SOLUTION]
        header += [""] * (len(cells) - len(header) - 1) + ["enqueue_time"]
    if len(cells) > len(header):
        raise TilewrightError(f"{len(cells)} cells under a header of {len(header)}")
    row = dict(zip(header, cells, strict=False))
    if not {"solution", "validation"} <= row.keys():
        raise TilewrightError("the row ends before its validation")
    return row


def _axes(name: str, activation: str) -> Mapping[str, AxisValue]:
    axes = tensile_names.solution_axes(name)
    return axes if activation in ("", "none") else axes | {"activation": activation}


def _fill_result(result: ToolResult, row: Mapping[str, str]) -> None:
    result.arch = tensile_names.architecture(row["solution"])
    with contextlib.suppress(TilewrightError):
        result.cu_count = parse_int(row.get("num_cus"), "num-cus") or None
    # A whole timestamp only: a line that is cut off must not give another day.
    if stamp := re.match(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?", row.get("enqueue_time", "")):
        with contextlib.suppress(ValueError):
            result.measured_at = dt.datetime.fromisoformat(stamp[0])
    if row.get("enqueue_time") and not result.measured_at:
        result.assumed = ("An enqueue-time that is not YYYY-MM-DD HH:MM:SS is not used.",)
    verdict = row["validation"].upper()
    if verdict in _FAILURES:
        result.fail(_FAILURES[verdict], f"Tensile gave {verdict}")
        return
    if verdict not in ("PASSED", "NO_CHECK"):
        raise TilewrightError(f"cannot read validation {verdict[:40]!r}")
    result.time_us = parse_float(row.get("time_us"), "time-us")
    result.stated_tflops = parse_float(row.get("gflops"), "gflops") / 1e3
    if math.isnan(result.time_us):  # with SkipSlowSolutionRatio
        result.fail(Status.SKIPPED, "Tensile gave nan: it did not time this solution")


def _problem(
    prefix: str, operation: str, sizes: str, bias: str | None, *, context: ReadContext
) -> Gemm:
    orders = _OPERATION.fullmatch(operation or "")
    if not orders or (sizes or "").count("(") > 1:
        raise OmittedResult("results of grouped GEMMs and other contractions")
    if not (match := _SIZES.fullmatch(sizes or "")):
        raise TilewrightError(f"cannot read problem-sizes {(sizes or '')[:40]!r}")
    m, n, batch, k = map(int, match.groups())
    if "Cijk_" not in prefix:
        return Gemm(
            m, n, k, context.dtype(None), tensile_names.blas_layout(orders[1], orders[2]), batch
        )
    try:
        named = tensile_names.variant_columns(prefix)
    except TilewrightError:
        raise OmittedResult("results with mixed or unknown input types") from None
    return Gemm(
        m,
        n,
        k,
        dtype=named["dtype"] or "",
        layout=named["layout"] or "",
        batch=batch,
        out_dtype=named["out_dtype"] or "",
        bias=named["bias"] == "True" if bias is None else bias.lower() not in ("", "none"),
        scaling=named["scaling"] or "none",
    )
