"""Reads PyTorch TunableOp's results: library versions, then each GEMM's winner and time in ms."""

import math
import re
from collections.abc import Iterator, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.formats import csv_lines
from tilewright.formats.problems import ReadContext
from tilewright.formats.shapes.calls import tunableop_gemm
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output.result import (
    OmittedResult,
    ToolResult,
    parse_ms_as_us,
)

MARK = r'\W{0,4}\w*TunableOp_[\w:<>]+"?\s*[,;\t|]'

_ROW = re.compile(r"(?i)\W{0,4}\w*TunableOp[^,;\t|]*([,;\t|]|$)|\w*([,;\t])[nt]{2}_\d+_")
_VALIDATOR = re.compile(r"\W{0,4}Validator\W+(\w+)\W+([\w.+-]+)", re.IGNORECASE)
# The first of these that a file has is its version.
_VERSIONS = {"ROCM_VERSION": "rocm", "HIPBLASLT_VERSION": "hipblaslt", "PT_VERSION": "pytorch"}


def parse(path: InputFile, context: ReadContext) -> Iterator[ToolResult]:
    stated: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        if validator := _VALIDATOR.match(line):
            stated[validator[1].upper()] = validator[2]
        elif row := _ROW.match(line):
            result = ToolResult(number, line, family="tunableop", arch=stated.get("GCN_ARCH_NAME"))
            versions = (f"{name}-{stated[key]}" for key, name in _VERSIONS.items() if key in stated)
            result.version = next(versions, None)
            with result.capture_errors():
                _fill_result(
                    result, csv_lines.split_cells(line.lstrip("# |"), row[1] or row[2] or ",")
                )
            yield result


def _fill_result(result: ToolResult, cells: Sequence[str]) -> None:
    if len(cells) == 2 or (len(cells) > 2 and cells[2].startswith(("BLAS_PARAMS", "- {"))):
        raise OmittedResult("GEMMs that have not been tuned")
    if len(cells) < 4:
        raise TilewrightError("the row ends before its time")
    op, sizes, solution, milliseconds = cells[:4]
    result.problem = tunableop_gemm(op, sizes)
    result.kernel, result.axes = solution, {"solution": solution}
    result.time_us = parse_ms_as_us(milliseconds)
    if math.isinf(result.time_us):
        result.fail(Status.CRASHED, "TunableOp gave inf: no solution was timed")
