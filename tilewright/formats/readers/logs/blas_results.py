"""What one line of values from hipblaslt-bench or rocblas-bench says."""

import re
from collections.abc import Mapping

from tilewright.core.dtypes import element_bytes
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, AxisValue
from tilewright.core.ops.gemm import Gemm
from tilewright.core.status import Status
from tilewright.formats.problems import Gaps, plain_dtype
from tilewright.formats.readers import tensile_names
from tilewright.formats.shapes import blas
from tilewright.formats.shapes.calls import Fields
from tilewright.formats.tool_output.reading import PassedOver, Reading, count, input_dtype, number

Row = Mapping[str, str]  # names are in lower case, with nothing between their words

_GEMM_COLUMNS = {"transa", "transb", "m", "n", "k"}
_OTHER_ROUTINES = re.compile(r"uplo|side|diag|geam.*")
_LARGEST_NORM_ERROR = 0.1  # far above rounding, but for an output of one byte
_AGREEING = 0.01


def fill(reading: Reading, row: Row, command: Fields, gaps: Gaps) -> None:
    """`command` has the flags of the last bench command that the log shows."""
    if reading.fault:
        return
    if any(command.text(size, f"size{size}") not in (None, row.get(size)) for size in "mnk"):
        command = Fields({})
    _check_routine(row, row.get("function") or command.text("f", "function"))
    reading.problem = problem = _problem(row, command, gaps)
    reading.kernel = row.get("solutionname") or row.get("kernelname")
    reading.axes = _axes(row, reading.kernel, problem)
    if "cus" in row:  # the file that HIPBLASLT_TUNING_FILE names has the device in each row
        reading.arch, reading.cu_count = row.get("gcnarchname"), count(row["cus"], "CUs")
    library = reading.family
    reading.time_us = number(row.get("us") or row.get(f"{library}us"), "us")
    reading.stated_tflops = tflops = number(row.get(f"{library}gflops"), "Gflops") / 1e3
    if row.get("rotatingbuffer", "0") != "0":
        reading.method = "cold"
    _check_output(reading, row, problem)
    is_off = abs(tflops * 1e6 * reading.time_us / problem.flops - 1) > _AGREEING
    if is_off and not reading.text.endswith(("\n", "\r")):
        raise TilewrightError("the file ends in the middle of its last value")


def _check_routine(row: Row, function: str | None) -> None:
    is_gemm = not function or function == "matmul" or blas.GEMM.fullmatch(function.lower())
    if not is_gemm or not row.keys() >= _GEMM_COLUMNS or any(map(_OTHER_ROUTINES.fullmatch, row)):
        raise PassedOver("results of routines other than GEMM")
    if row.get("groupedgemm", "0") != "0":
        raise PassedOver("results of grouped GEMMs")


def _problem(row: Row, command: Fields, gaps: Gaps) -> Gemm:
    def stated(operand: str) -> str | None:
        text = row.get(f"{operand}type") or command.text(f"{operand}_type", "r", "precision")
        return plain_dtype(blas.PRECISIONS.get(text, text)) if text else None

    output = stated("d") or stated("c")
    a = stated("a") or output or gaps.dtype(None, _usual_dtype(row))
    dtype = input_dtype(a, stated("b") or a)
    if dtype == "fp32" and "xf32" in row.get("computetype", ""):
        dtype = "tf32"
    m, n, k = (count(row[size], size) for size in "mnk")
    return Gemm(
        m,
        n,
        k,
        dtype=dtype,
        layout=blas.transposes(Fields(row)) or "",
        batch=count(row.get("batchcount", "1"), "batch_count"),
        out_dtype=output or "",
        bias=Fields(row).is_on("biasvector"),
        scaling=blas.scaling(Fields(row)),
    )


def _usual_dtype(row: Row) -> str:
    return "complex64" if row.get("alpha", "").startswith("(") else "fp32"


def _axes(row: Row, kernel: str | None, problem: Gemm) -> dict[str, AxisValue]:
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
        if value := count(row.get(column, "0"), column):
            axes[axis] = value
    # These change the work, and a problem cannot say so. As axes they keep the timings apart.
    if (activation := row.get("activationtype", "none").lower()) != "none":
        axes["activation"] = activation
    if problem.dtype.startswith("complex") and "C" in (pair := row["transa"] + row["transb"]):
        axes["conjugate"] = pair
    return axes | {name: True for name in ("swizzlea", "swizzleb") if row.get(name, "0") != "0"}


def _check_output(reading: Reading, row: Row, problem: Gemm) -> None:
    errors = [number(row[name], "norm_error") for name in row if name.startswith("normerror")]
    limit = _LARGEST_NORM_ERROR * (3 if element_bytes(problem.out_dtype) <= 1 else 1)
    if "failed" in (row.get("atol"), row.get("rtol")):
        reading.fail(Status.WRONG, "the output failed the check of its tolerances")
    elif wrong := [error for error in errors if not error <= limit]:
        reading.fail(Status.WRONG, f"its norm_error is {wrong[0]}")
    elif errors:
        reading.rel_error = max(errors)
