"""Reads PyTorch TunableOp's results: library versions, then each GEMM's winner and time in ms."""

import math
import re
from collections.abc import Iterator, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.formats.problems import ReadContext, normalise_dtype
from tilewright.formats.readers.logs import csv_lines
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output.result import (
    OmittedResult,
    ToolResult,
    input_dtype,
    parse_ms_as_us,
)

MARK = r'\W{0,4}\w*TunableOp_[\w:<>]+"?\s*[,;\t|]'

_ROW = re.compile(r"(?i)\W{0,4}\w*TunableOp[^,;\t|]*([,;\t|]|$)|\w*([,;\t])[nt]{2}_\d+_")
_VALIDATOR = re.compile(r"\W{0,4}Validator\W+(\w+)\W+([\w.+-]+)", re.IGNORECASE)
_OP = re.compile(r"(gemm|gemmandbias|gemmstridedbatched|scaledgemm)tunableop_(.+)_([nt]{2})")
_SIZES = re.compile(
    r"(?P<layout>[nt]{2})_(?P<m>#)_(?P<n>#)_(?P<k>#)(_b_(?P<batch>#))?(_ld_#_#_#)?"
    r"(_rw_(?P<rowwise>[01]))?(_bias_(?P<bias>\w+))?".replace("#", r"\d{1,18}")
)
_TYPE = re.compile(r"float8_e\dm\d[a-z]*|float4_e2m1[a-z]*_x2|[^_]+")
_COMPLEX = {"c10::complex<float>": "complex64", "c10::complex<double>": "complex128"}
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
    result.problem = _problem(op.lower(), sizes.lower())
    result.kernel, result.axes = solution, {"solution": solution}
    result.time_us = parse_ms_as_us(milliseconds)
    if math.isinf(result.time_us):
        result.fail(Status.CRASHED, "TunableOp gave inf: no solution was timed")


def _problem(op: str, sizes: str) -> Gemm:
    if not (kind := _OP.fullmatch(op)):
        raise OmittedResult("results of operations other than GEMM")
    if not (match := _SIZES.fullmatch(sizes)) or match["layout"] != kind[3]:
        raise TilewrightError(f"cannot read {sizes[:60]!r} as {kind[3]}_<m>_<n>_<k>")
    types = [normalise_dtype(_COMPLEX.get(name, name)) for name in _TYPE.findall(kind[2])]
    a, b, output = types if len(types) == 3 else ("_".join(types), "_".join(types), "")
    scaling = "rowwise" if match["rowwise"] == "1" else "tensor"
    m, n, k = (int(match[size]) for size in "mnk")
    return Gemm(
        m,
        n,
        k,
        dtype=input_dtype(a, b),
        layout=match["layout"],
        batch=int(match["batch"] or 1),
        out_dtype=output,
        bias=kind[1] == "gemmandbias" or match["bias"] not in (None, "none"),
        scaling=scaling if kind[1] == "scaledgemm" else "none",
    )
