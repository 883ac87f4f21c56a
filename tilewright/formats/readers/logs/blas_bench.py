"""Reads hipblaslt-bench and rocblas-bench output: a header and a line of values for each result."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tilewright.core.dtypes import element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, AxisValue
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.formats import csv_lines
from tilewright.formats.problems import ReadContext, normalise_dtype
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

_NamedCells = Mapping[str, str]  # names are in lower case, with nothing between their words

_GEMM_COLUMNS = {"transa", "transb", "m", "n", "k"}
_OTHER_ROUTINES = re.compile(r"uplo|side|diag|geam.*")
_MAX_NORM_ERROR = 0.1  # far above rounding error; tripled for one-byte outputs
# Sums in one of these get no axis. Any other type is a different kernel for the same problem.
_USUAL_COMPUTE_TYPES = {"fp32", "fp64", "int32", "complex64", "complex128", "tf32", "xf32_r"}
_SPEED_TOLERANCE = 0.01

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


def _fill_result(
    result: ToolResult, row: _NamedCells, command: CallArguments, context: ReadContext
) -> None:
    """Fill in a result from its row. `command` has the flags of the log's latest bench command."""
    if result.parse_error:
        return
    if any(command.text(size, f"size{size}") not in (None, row.get(size)) for size in "mnk"):
        command = CallArguments({})
    _check_routine(row, row.get("function") or command.text("f", "function"))
    result.problem = problem = _problem(row, command, context)
    result.kernel = row.get("solutionname") or row.get("kernelname")
    result.axes = _axes(row, result.kernel, problem) | _command_axes(row, command)
    if "cus" in row:  # the file that HIPBLASLT_TUNING_FILE names has the device in each row
        result.arch, result.cu_count = row.get("gcnarchname"), parse_int(row["cus"], "CUs")
    library = result.family
    result.time_us = parse_float(row.get("us") or row.get(f"{library}us"), "us")
    result.stated_tflops = tflops = parse_float(row.get(f"{library}gflops"), "Gflops") / 1e3
    if row.get("rotatingbuffer", "0") != "0":
        result.method = "cold"
    _check_output(result, row, problem)
    disagrees = abs(tflops * 1e6 * result.time_us / problem.flops - 1) > _SPEED_TOLERANCE
    if disagrees and not result.text.endswith(("\n", "\r")):
        raise TilewrightError("the file ends in the middle of its last value")


def _check_routine(row: _NamedCells, function: str | None) -> None:
    is_gemm = (
        not function or function == "matmul" or calls.GEMM_FUNCTION.fullmatch(function.lower())
    )
    if not is_gemm or not row.keys() >= _GEMM_COLUMNS or any(map(_OTHER_ROUTINES.fullmatch, row)):
        raise OmittedResult("results of routines other than GEMM")
    if row.get("groupedgemm", "0") != "0":
        raise OmittedResult("results of grouped GEMMs")


def _problem(row: _NamedCells, command: CallArguments, context: ReadContext) -> Gemm:
    def stated(operand: str) -> str | None:
        text = row.get(f"{operand}type") or command.text(f"{operand}_type", "r", "precision")
        return normalise_dtype(calls.BLAS_PRECISIONS.get(text, text)) if text else None

    output = stated("d") or stated("c")
    a = stated("a") or output or context.dtype(None, _default_dtype(row))
    dtype = input_dtype(a, stated("b") or a)
    if dtype == "fp32" and "xf32" in (_compute_type(row, command) or ""):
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
    """Return a row's axes. A row with none is the library's own choice of kernel."""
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


def _compute_type(row: _NamedCells, command: CallArguments) -> str | None:
    """Return the type that the sums are kept in. rocBLAS's plain functions use the inputs'."""
    function = calls.GEMM_FUNCTION.fullmatch(command.text("f", "function") or "")
    if function and not function[3]:
        return row.get("computetype") or command.text("r", "precision")
    return row.get("computetype") or command.text("compute_type")


def _command_axes(row: _NamedCells, command: CallArguments) -> dict[str, AxisValue]:
    """Return the settings that change the kernel, and that the row may leave to the command."""
    axes: dict[str, AxisValue] = {}
    index = command.text("solution_index")
    if index not in (None, "", "0", "-1") and not row.keys() & {"solutionindex", "soulutionindex"}:
        axes["solution_index"] = str(index)
    if text := (_compute_type(row, command) or "").lower().removeprefix("c_"):
        try:
            compute_type = parse_dtype(calls.BLAS_PRECISIONS.get(text, text))
        except TilewrightError:
            compute_type = text  # such as f32_bf16_r, which rounds fp32 inputs to bf16
        if compute_type not in _USUAL_COMPUTE_TYPES:
            axes["compute_type"] = compute_type
    return axes


def _check_output(result: ToolResult, row: _NamedCells, problem: Gemm) -> None:
    errors = [parse_float(row[name], "norm_error") for name in row if name.startswith("normerror")]
    limit = _MAX_NORM_ERROR * (3 if element_bytes(problem.out_dtype) <= 1 else 1)
    if "failed" in (row.get("atol"), row.get("rtol")):
        result.fail(Status.WRONG, "the output failed the check of its tolerances")
    elif wrong := [error for error in errors if not error <= limit]:
        result.fail(Status.WRONG, f"its norm_error is {wrong[0]}")
    elif errors:
        result.rel_error = max(errors)


@dataclass
class _LogState:
    """The device, versions and command that the lines so far give for the next result."""

    devices: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    chosen: str = "0"
    versions: dict[str, str] = field(default_factory=dict)
    command: CallArguments = field(default_factory=lambda: CallArguments({}))
    is_winner: bool = False

    def update(self, line: str) -> None:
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


def parse(path: InputFile, context: ReadContext) -> Iterator[ToolResult]:
    previous = None
    for result, row, state in _result_rows(path):
        with result.capture_errors():
            _fill_result(result, row, state.command, context)
        if state.is_winner and previous and previous == result.problem:
            result.omitted = "repeats of a winner"
        previous = None if state.is_winner else result.problem
        if len(set(state.devices.values())) > 1:
            context.note(f"It lists several kinds of device. Number {state.chosen} is taken.")
        yield result


def _result_rows(path: InputFile) -> Iterator[tuple[ToolResult, dict[str, str], _LogState]]:
    """Yield each result when the next begins, since its kernel is named on the lines after it."""
    state, header, separator, library, position = _LogState(), list[str](), ",", "", "0"
    pending: tuple[ToolResult, dict[str, str], _LogState] | None = None
    awaits_values = False  # whether the last header still lacks its values
    for number, line in enumerate(read_lines(path), 1):
        if mark := _HEADER.search(line):
            separator, library, awaits_values = mark[0][0], mark[1].lower(), True
            header = [name.replace("_", "") for name in _header_names(line, separator)]
            position = found[1] if (found := _POSITION.search(line)) else "0"
        elif kernel := _KERNEL.search(line):
            if pending:
                pending[1].setdefault(kernel[1].lower().replace(" ", ""), kernel[2])
        elif header and (cells := _value_cells(line, separator, len(header), awaits_values)):
            yield from filter(None, [pending])
            result = ToolResult(number, line, family=library, version=state.versions.get(library))
            result.device, result.arch = state.devices.get(state.chosen, (None, None))
            if len(cells) != len(header):
                result.parse_error = f"{len(cells)} values under a header of {len(header)}"
            row = csv_lines.cells_by_name(header, cells) | {"position": position}
            pending = result, row, replace(state, devices=dict(state.devices))
            state.is_winner = awaits_values = False
        else:
            state.update(line)
    yield from filter(None, [pending])


def _header_names(line: str, separator: str) -> list[str]:
    first, _, rest = line.strip(" |").partition(separator)
    return csv_lines.header_names(_without_prefix(first) + separator + rest, separator)


def _without_prefix(cell: str) -> str:
    """Remove `[0]:`, and whatever a job runner puts before each line."""
    return re.split(r"[\s:\]]", cell.strip('" '))[-1]


def _value_cells(line: str, separator: str, width: int, awaits_values: bool) -> list[str]:
    """Return the cells of a line of values, even a damaged one, or none for any other line."""
    separators = line.count(separator)
    if not (
        separators >= width - 1
        or (awaits_values and 2 * separators >= width)
        or _VALUE_LINE.match(line)
    ):
        return []
    try:
        cells = csv_lines.split_cells(_COMPLEX_NUMBER.sub(r"(\1:\2)", line.strip(" |")), separator)
    except TilewrightError:
        cells = [line]
    if not cells or (len(cells) != width and not awaits_values and not _VALUE_LINE.match(line)):
        return []
    return [_without_prefix(cells[0]), *cells[1:]]
