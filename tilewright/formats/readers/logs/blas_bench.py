"""hipblaslt-bench and rocblas-bench: for each result a header and a line of values, in us."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tilewright.core.dtypes import element_bytes
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, AxisValue
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.formats.problems import ReadContext, normalise_dtype
from tilewright.formats.readers.logs import csv_lines
from tilewright.formats.shapes import calls
from tilewright.formats.shapes.calls import CallArguments
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output import tensile_names
from tilewright.formats.tool_output.result import (
    OmittedResult,
    ToolResult,
    input_dtype,
    parse_float,
    parse_int,
)

# MERGED: What one line of values from hipblaslt-bench or rocblas-bench says.

_NamedCells = Mapping[str, str]  # names are in lower case, with nothing between their words

_GEMM_COLUMNS = {"transa", "transb", "m", "n", "k"}
_OTHER_ROUTINES = re.compile(r"uplo|side|diag|geam.*")
_MAX_NORM_ERROR = 0.1  # far above rounding, but for an output of one byte
_SPEED_TOLERANCE = 0.01


def _fill_result(
    reading: ToolResult, row: _NamedCells, command: CallArguments, gaps: ReadContext
) -> None:
    """`command` has the flags of the last bench command that the log shows."""
    if reading.parse_error:
        return
    if any(command.text(size, f"size{size}") not in (None, row.get(size)) for size in "mnk"):
        command = CallArguments({})
    _check_routine(row, row.get("function") or command.text("f", "function"))
    reading.problem = problem = _problem(row, command, gaps)
    reading.kernel = row.get("solutionname") or row.get("kernelname")
    reading.axes = _axes(row, reading.kernel, problem)
    if "cus" in row:  # the file that HIPBLASLT_TUNING_FILE names has the device in each row
        reading.arch, reading.cu_count = row.get("gcnarchname"), parse_int(row["cus"], "CUs")
    library = reading.family
    reading.time_us = parse_float(row.get("us") or row.get(f"{library}us"), "us")
    reading.stated_tflops = tflops = parse_float(row.get(f"{library}gflops"), "Gflops") / 1e3
    if row.get("rotatingbuffer", "0") != "0":
        reading.method = "cold"
    _check_output(reading, row, problem)
    is_off = abs(tflops * 1e6 * reading.time_us / problem.flops - 1) > _SPEED_TOLERANCE
    if is_off and not reading.text.endswith(("\n", "\r")):
        raise TilewrightError("the file ends in the middle of its last value")


def _check_routine(row: _NamedCells, function: str | None) -> None:
    is_gemm = (
        not function or function == "matmul" or calls.GEMM_FUNCTION.fullmatch(function.lower())
    )
    if not is_gemm or not row.keys() >= _GEMM_COLUMNS or any(map(_OTHER_ROUTINES.fullmatch, row)):
        raise OmittedResult("results of routines other than GEMM")
    if row.get("groupedgemm", "0") != "0":
        raise OmittedResult("results of grouped GEMMs")


def _problem(row: _NamedCells, command: CallArguments, gaps: ReadContext) -> Gemm:
    def stated(operand: str) -> str | None:
        text = row.get(f"{operand}type") or command.text(f"{operand}_type", "r", "precision")
        return normalise_dtype(calls.BLAS_PRECISIONS.get(text, text)) if text else None

    output = stated("d") or stated("c")
    a = stated("a") or output or gaps.dtype(None, _default_dtype(row))
    dtype = input_dtype(a, stated("b") or a)
    if dtype == "fp32" and "xf32" in row.get("computetype", ""):
        dtype = "tf32"
    m, n, k = (parse_int(row[size], size) for size in "mnk")
    return Gemm(
        m,
        n,
        k,
        dtype=dtype,
        layout=calls.blas_transposes(CallArguments(row)) or "",
        batch=parse_int(row.get("batchcount", "1"), "batch_count"),
        out_dtype=output or "",
        bias=CallArguments(row).is_on("biasvector"),
        scaling=calls.blas_scaling(CallArguments(row)),
    )


def _default_dtype(row: _NamedCells) -> str:
    return "complex64" if row.get("alpha", "").startswith("(") else "fp32"


def _axes(row: _NamedCells, kernel: str | None, problem: Gemm) -> dict[str, AxisValue]:
    """With no axes at all, the result is that of the library's own choice."""
    axes: dict[str, AxisValue] = {}
    if kernel:
        is_tensile = "_MT" in kernel and re.fullmatch(r"\w+", kernel, re.ASCII)
        axes = tensile_names.solution_axes(kernel) if is_tensile else {"solution": kernel}
    if index := row.get("solutionindex") or row.get("soulutionindex"):  # as one release spells it
        axes["solution_index"] = index
    elif row["position"] != "0":
        axes["heuristic_index"] = row["position"]
    for column, axis in (("splitk", SPLIT_AXIS), ("wgm", "wgm")):
        if value := parse_int(row.get(column, "0"), column):
            axes[axis] = value
    # These change the work, and a problem cannot say so. As axes they keep the timings apart.
    if (activation := row.get("activationtype", "none").lower()) != "none":
        axes["activation"] = activation
    if problem.dtype.startswith("complex") and "C" in (pair := row["transa"] + row["transb"]):
        axes["conjugate"] = pair
    return axes | {name: True for name in ("swizzlea", "swizzleb") if row.get(name, "0") != "0"}


def _check_output(reading: ToolResult, row: _NamedCells, problem: Gemm) -> None:
    errors = [parse_float(row[name], "norm_error") for name in row if name.startswith("normerror")]
    limit = _MAX_NORM_ERROR * (3 if element_bytes(problem.out_dtype) <= 1 else 1)
    if "failed" in (row.get("atol"), row.get("rtol")):
        reading.fail(Status.WRONG, "the output failed the check of its tolerances")
    elif wrong := [error for error in errors if not error <= limit]:
        reading.fail(Status.WRONG, f"its norm_error is {wrong[0]}")
    elif errors:
        reading.rel_error = max(errors)


_SPEED_COLUMN = r'[,;\t|] ?"?(hipblaslt|rocblas|hipblas)[-_ ](?:Gflops|GB/s)\b'
MARK = rf"(?!\s*\{{)(?=.*\b(?:ld[abc]|incx|trans_?a)\b).*?{_SPEED_COLUMN}"

_HEADER = re.compile(_SPEED_COLUMN, re.IGNORECASE)
_POSITION = re.compile(r"\[(\d{1,9})\]:?\s*\w+[,;\t|]")
_VALUE_LINE = re.compile(r'\W*(\w+[,;\t|]){0,6}[NTC]"?[,;\t|] ?"?[NTC]"?[,;\t|]')
_COMPLEX_NUMBER = re.compile(r"\(([^(),]{1,30}),([^(),]{1,30})\)")
_COMMAND = re.compile(r"\b(?:hipblaslt|rocblas|hipblas)-bench\s+-")
_DEVICE = re.compile(r"Device ID (\d{1,4}) :(.{0,200}?)\b(gfx[0-9a-f]+)?(?::\S*)?[\s,;]*$")
_CHOSEN_DEVICE = re.compile(r"Target device ID is (\d{1,4})|--device[ =](\d{1,4})")
_VERSION = re.compile(r"\b(hipBLASLt|rocBLAS|hipBLAS) (git )?version:? +([\w.+-]+)")
_KERNEL = re.compile(r"--(Solution index|Solution name|kernel name): *([^\s,;]+)")


@dataclass
class _LogState:
    """What the lines so far say of the next result."""

    devices: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    chosen: str = "0"
    versions: dict[str, str] = field(default_factory=dict)
    command: CallArguments = field(default_factory=lambda: CallArguments({}))
    is_winner: bool = False

    def hear(self, line: str) -> None:
        if command := _COMMAND.search(line):
            self.command, self.chosen = CallArguments.from_flags(line[command.start() :]), "0"
        if chosen := _CHOSEN_DEVICE.search(line):
            self.chosen = chosen[1] or chosen[2]
        elif "Device ID" in line and (device := _DEVICE.search(line)):
            self.devices[device[1]] = device[2].strip() or None, device[3]
        elif version := _VERSION.search(line):
            library = version[1].lower()
            stem = self.versions.get(library, library) if version[2] else library
            self.versions[library] = f"{stem}-{version[3]}"
        elif "Winner:" in line:
            self.is_winner = True


def parse(path: InputFile, gaps: ReadContext) -> Iterator[ToolResult]:
    previous = None
    for reading, row, run in _result_rows(path):
        with reading.capture_errors():
            _fill_result(reading, row, run.command, gaps)
        if run.is_winner and previous and previous == reading.problem:
            reading.omitted = "repeats of a winner"
        previous = None if run.is_winner else reading.problem
        if len(set(run.devices.values())) > 1:
            gaps.note(f"It lists several kinds of device. Number {run.chosen} is taken.")
        yield reading


def _result_rows(path: InputFile) -> Iterator[tuple[ToolResult, dict[str, str], _LogState]]:
    """A result is complete at the next one, as the lines that name its kernel come after it."""
    run, header, separator, library, position = _LogState(), list[str](), ",", "", "0"
    result: tuple[ToolResult, dict[str, str], _LogState] | None = None
    is_due = False  # whether the last header still lacks its values
    for number, line in enumerate(read_lines(path), 1):
        if mark := _HEADER.search(line):
            separator, library, is_due = mark[0][0], mark[1].lower(), True
            header = [name.replace("_", "") for name in _header_names(line, separator)]
            position = found[1] if (found := _POSITION.search(line)) else "0"
        elif kernel := _KERNEL.search(line):
            if result:
                result[1].setdefault(kernel[1].lower().replace(" ", ""), kernel[2])
        elif header and (cells := _value_cells(line, separator, len(header), is_due)):
            yield from filter(None, [result])
            reading = ToolResult(number, line, family=library, version=run.versions.get(library))
            reading.device, reading.arch = run.devices.get(run.chosen, (None, None))
            if len(cells) != len(header):
                reading.parse_error = f"{len(cells)} values under a header of {len(header)}"
            row = csv_lines.cells_by_name(header, cells) | {"position": position}
            result = reading, row, replace(run, devices=dict(run.devices))
            run.is_winner = is_due = False
        else:
            run.hear(line)
    yield from filter(None, [result])


def _header_names(line: str, separator: str) -> list[str]:
    first, _, rest = line.strip(" |").partition(separator)
    return csv_lines.header_names(_without_prefix(first) + separator + rest, separator)


def _without_prefix(cell: str) -> str:
    """Less `[0]:`, and whatever a job runner puts before each line."""
    return re.split(r"[\s:\]]", cell.strip('" '))[-1]


def _value_cells(line: str, separator: str, width: int, is_due: bool) -> list[str]:
    """The cells of a line of values, however damaged, and none of any other line."""
    marks = line.count(separator)
    if not (marks >= width - 1 or (is_due and 2 * marks >= width) or _VALUE_LINE.match(line)):
        return []
    try:
        cells = csv_lines.split_cells(_COMPLEX_NUMBER.sub(r"(\1:\2)", line.strip(" |")), separator)
    except TilewrightError:
        cells = [line]
    if not cells or (len(cells) != width and not is_due and not _VALUE_LINE.match(line)):
        return []
    return [_without_prefix(cells[0]), *cells[1:]]
