"""GEMM calls as rocBLAS and hipBLASLt log them: bench commands, and entries of a profile."""

import re

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.gemm import Gemm
from tilewright.formats.problems import Gaps, plain_dtype
from tilewright.formats.shapes.calls import Call, Fields

ROCBLAS_MARK = r"\brocblas-bench\b"
HIPBLASLT_MARK = r"\bhipblaslt-bench\b"
PROFILE_MARK = r"""\brocblas_function["']?\s*:|\bfunction["']?\s*:\s*["']?matmul\b"""

GEMM = re.compile(r"(?:rocblas_)?([sdhcz]?)gemm(_batched|_strided_batched)?(_ex3?)?(?:_64)?")
PRECISIONS = {"s": "fp32", "d": "fp64", "h": "fp16", "c": "f32_c", "z": "f64_c"}


def read_rocblas_command(text: str, gaps: Gaps) -> Call:
    flags = Fields.of_flags(text)
    return Call(_rocblas(flags.text("f", "function"), flags, gaps))


def read_hipblaslt_command(text: str, gaps: Gaps) -> Call:
    flags = Fields.of_flags(text)
    return Call(_hipblaslt(flags.text("f", "function"), flags, gaps))


def read_profile_entry(text: str, gaps: Gaps) -> Call:
    if text.count("{") > text.count("}"):
        raise TilewrightError("the entry is cut short")
    fields = Fields.of_pairs(text)
    read = _hipblaslt if fields.text("function") == "matmul" else _rocblas
    problem = read(fields.text("rocblas_function", "function"), fields, gaps)
    return Call(problem, fields.size("call_count", usual=1))


def _rocblas(function: str | None, fields: Fields, gaps: Gaps) -> Gemm:
    if not function:
        raise TilewrightError("no function is named")
    match = GEMM.fullmatch(function.lower())
    if not match:
        raise TilewrightError(f"{function} is not a GEMM")
    letter, is_batched, has_mixed_types = match.groups()
    precision = letter or fields.text("r", "precision")
    # As in rocblas-bench, only the functions that take these arguments heed them.
    ignored = [] if is_batched else ["batch_count", "batch"]
    if precision and not has_mixed_types:
        ignored += ["a_type", "b_type", "c_type", "d_type"]
    heeded = {name: value for name, value in fields.values.items() if name not in ignored}
    return _gemm(Fields(heeded), precision, "fp32", gaps)


def _hipblaslt(function: str | None, fields: Fields, gaps: Gaps) -> Gemm:
    if function not in (None, "matmul"):
        raise TilewrightError(f"{function} is not a GEMM")
    if fields.is_on("grouped_gemm"):
        raise TilewrightError("a grouped GEMM, which is read only as a problem's text")
    return _gemm(fields, fields.text("r", "precision"), "fp16", gaps)


def _gemm(fields: Fields, precision: str | None, usual_dtype: str, gaps: Gaps) -> Gemm:
    m, n, k = (fields.size(name, f"size{name}") for name in "mnk")
    a, b = (_dtype(fields.text(f"{x}_type") or precision) for x in "ab")
    if a and b and a != b:
        raise TilewrightError(f"A is {a} but B is {b}")
    dtype = gaps.dtype(a or b, usual_dtype)
    if dtype == "fp32" and "xf32" in (fields.text("compute_type") or ""):
        dtype = "tf32"
    return Gemm(
        m,
        n,
        k,
        dtype=dtype,
        layout=gaps.layout(transposes(fields), "NN"),
        batch=fields.size("batch_count", "batch", usual=1),
        out_dtype=_dtype(fields.text("d_type", "c_type") or precision) or "",
        bias=fields.is_on("bias_vector"),
        scaling=scaling(fields),
    )


def _dtype(text: str | None) -> str | None:
    if not text:
        return None
    name = PRECISIONS.get(text, text)
    if name.endswith("_c"):
        raise TilewrightError("a GEMM of complex numbers")
    return parse_dtype(plain_dtype(name))


def transposes(fields: Fields) -> str | None:
    pair = [fields.text(f"trans{x}", f"transpose{x}", f"trans{x.lower()}") for x in "AB"]
    if pair == [None, None]:
        return None
    letters = "".join("N" if letter is None else letter for letter in pair).upper()
    if not re.fullmatch("[NTC]{2}", letters):
        raise TilewrightError("a transpose is not N, T or C")
    return letters.replace("C", "T")  # conjugating a real matrix changes nothing


def scaling(fields: Fields) -> str:
    """A's mode, or else B's: 1 is one scale, 2 a vector, and each higher number a kind of block."""
    for names in (("scaleA", "scalea"), ("scaleB", "scaleb")):
        if fields.is_on(*names):
            mode = fields.text(*names) or ""
            if mode in ("2", "v"):
                return "rowwise"
            return "block" if mode.isdigit() and mode != "1" else "tensor"
    return "none"
