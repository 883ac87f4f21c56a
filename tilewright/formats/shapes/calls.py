"""Parses logged calls: rocBLAS and hipBLASLt commands and profiles, MIOpen's and TunableOp's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.ops.gemm import Gemm
from tilewright.formats.problems import ReadContext, normalise_dtype
from tilewright.formats.tool_output.result import MIXABLE_DTYPES, OmittedResult, input_dtype

_FLAG = re.compile(r"(--[A-Za-z]\w*|-[^\d\s.-])=?(.*)")
_PAIR = re.compile(r"""\b(\w+)["']?\s*[:=]\s*["']?([\w.+-]+(?:,\d{3}\b)*)""")
_END_OF_COMMAND = re.compile(r"\s(?:#|\d?>|&&|\|)|;")
_PUNCTUATION = "\"'`,()[]{}"

ROCBLAS_MARK = r"\brocblas-bench\b"
HIPBLASLT_MARK = r"\bhipblaslt-bench\b"
PROFILE_MARK = r"""\brocblas_function["']?\s*:|\bfunction["']?\s*:\s*["']?matmul\b"""

GEMM_FUNCTION = re.compile(
    r"(?:rocblas_)?([sdhcz]?)gemm(_batched|_strided_batched)?(_ex3?)?(?:_64)?"
)
BLAS_PRECISIONS = {"s": "fp32", "d": "fp64", "h": "fp16", "c": "f32_c", "z": "f64_c"}

TUNABLEOP_MARK = r'(?i:\b\w+TunableOp_[\w:<>]+(?="?\s*[,;\t|]\s*"?[nt]{2}_))'
_TUNABLEOP_OP = re.compile(
    r"(gemm|gemmandbias|gemmstridedbatched|scaledgemm)tunableop_(.+)_([nt]{2})"
)
_TUNABLEOP_SIZES = re.compile(
    r"(?P<layout>[nt]{2})_(?P<m>#)_(?P<n>#)_(?P<k>#)(_b_(?P<batch>#))?(_ld_#_#_#)?"
    r"(_rw_(?P<rowwise>[01]))?(_bias_(?P<bias>\w+))?".replace("#", r"\d{1,18}")
)
_TUNABLEOP_TYPE = re.compile(r"float8_e\dm\d[a-z]*|float4_e2m1[a-z]*_x2|[^_]+")
_TUNABLEOP_COMPLEX = {"c10::complex<float>": "complex64", "c10::complex<double>": "complex128"}

MIOPEN_MARK = r"\bMIOpenDriver\b"

_MIOPEN_DTYPES = {
    "conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16",
    "convint8": "int8", "convfp8": "fp8", "convbfp8": "bf8",
}  # fmt: skip
_WEIGHT_GRADIENT = 4  # a bit of -F, where 0 stands for every direction
# Each has the long flags' stem, the short flags for depth, height and width, and the default.
_SPATIAL_FLAGS = (
    ("in_", "!HW", None),
    ("fil_", "@yx", None),
    ("conv_stride_", "#uv", 1),
    ("pad_", "$pq", 0),
    ("dilation_", "^lj", 1),
)


@dataclass(frozen=True)
class LoggedCall:
    problem: Problem
    count: int = 1
    is_fallback: bool = False  # used only if the file has no weight-gradient call


@dataclass(frozen=True)
class CallArguments:
    """The arguments of a call, from command flags or `name: value` pairs.

    Each method takes all the spellings of one argument. Error messages use the first.
    """

    values: Mapping[str, str]

    @classmethod
    def from_flags(cls, command: str) -> Self:
        """Parse `-m 8`, `-m8`, `--sizem 8` and `--sizem=8`. A flag with no value gets ''."""
        values: dict[str, str] = {}
        awaiting = None
        for spelled in _END_OF_COMMAND.split(command)[0].split():
            word = spelled.strip(_PUNCTUATION)
            if flag := _FLAG.fullmatch(word):
                name = flag[1].lstrip("-")
                values[name] = flag[2].strip(_PUNCTUATION)
                awaiting = None if flag[2] else name
            elif awaiting:
                values[awaiting], awaiting = word, None
        return cls(values)

    @classmethod
    def from_pairs(cls, text: str) -> Self:
        """Parse `name: value` pairs, with names in lower case. Of repeats, the first is used."""
        return cls({name.lower(): value for name, value in reversed(_PAIR.findall(text))})

    def text(self, *names: str) -> str | None:
        return next((self.values[name] for name in names if name in self.values), None)

    def is_on(self, *names: str) -> bool:
        text = self.text(*names)
        return text is not None and text.lower() not in ("0", "false", "no", "none")

    def size(self, *names: str, default: int | None = None) -> int:
        text = self.text(*names)
        if text is None and default is not None:
            return default
        if not text:
            raise TilewrightError(f"{names[0]} is missing")
        if not re.fullmatch("[0-9]{1,19}", text):
            raise TilewrightError(f"{names[0]} is not a whole number")
        return int(text)


def read_rocblas_command(text: str, context: ReadContext) -> LoggedCall:
    flags = CallArguments.from_flags(text)
    return LoggedCall(_rocblas_gemm(flags.text("f", "function"), flags, context))


def read_hipblaslt_command(text: str, context: ReadContext) -> LoggedCall:
    flags = CallArguments.from_flags(text)
    return LoggedCall(_hipblaslt_gemm(flags.text("f", "function"), flags, context))


def read_profile_entry(text: str, context: ReadContext) -> LoggedCall:
    if text.count("{") > text.count("}"):
        raise TilewrightError("the entry is cut short")
    fields = CallArguments.from_pairs(text)
    read = _hipblaslt_gemm if fields.text("function") == "matmul" else _rocblas_gemm
    problem = read(fields.text("rocblas_function", "function"), fields, context)
    return LoggedCall(problem, fields.size("call_count", default=1))


def _rocblas_gemm(function: str | None, fields: CallArguments, context: ReadContext) -> Gemm:
    if not function:
        raise TilewrightError("no function is named")
    match = GEMM_FUNCTION.fullmatch(function.lower())
    if not match:
        raise TilewrightError(f"{function} is not a GEMM")
    letter, is_batched, has_mixed_types = match.groups()
    precision = letter or fields.text("r", "precision")
    # As in rocblas-bench, these arguments are ignored by functions that do not take them.
    ignored = [] if is_batched else ["batch_count", "batch"]
    if precision and not has_mixed_types:
        ignored += ["a_type", "b_type", "c_type", "d_type"]
    used = {name: value for name, value in fields.values.items() if name not in ignored}
    return _gemm(CallArguments(used), precision, "fp32", context)


def _hipblaslt_gemm(function: str | None, fields: CallArguments, context: ReadContext) -> Gemm:
    if function not in (None, "matmul"):
        raise TilewrightError(f"{function} is not a GEMM")
    if fields.is_on("grouped_gemm"):
        raise TilewrightError("a grouped GEMM, which is read only as a problem's text")
    return _gemm(fields, fields.text("r", "precision"), "fp16", context)


def _gemm(
    fields: CallArguments, precision: str | None, default_dtype: str, context: ReadContext
) -> Gemm:
    m, n, k = (fields.size(name, f"size{name}") for name in "mnk")
    a, b = (_blas_dtype(fields.text(f"{x}_type") or precision) for x in "ab")
    if a and b and a != b:
        if {a, b} != MIXABLE_DTYPES:
            raise TilewrightError(f"A is {a} but B is {b}")
        a = f"{a}_{b}"
    dtype = context.dtype(a or b, default_dtype)
    if dtype == "fp32" and "xf32" in (fields.text("compute_type") or ""):
        dtype = "tf32"
    return Gemm(
        m,
        n,
        k,
        dtype=dtype,
        layout=context.layout(blas_transposes(fields), "NN"),
        batch=fields.size("batch_count", "batch", default=1),
        out_dtype=_blas_dtype(fields.text("d_type", "c_type") or precision) or "",
        bias=fields.is_on("bias_vector"),
        scaling=blas_scaling(fields),
    )


def _blas_dtype(text: str | None) -> str | None:
    if not text:
        return None
    name = BLAS_PRECISIONS.get(text, text)
    if name.endswith("_c"):
        raise TilewrightError("a GEMM of complex numbers")
    return parse_dtype(normalise_dtype(name))


def blas_transposes(fields: CallArguments) -> str | None:
    """Return the transposes of A and B, such as `NT`, or None if neither is given."""
    pair = [fields.text(f"trans{x}", f"transpose{x}", f"trans{x.lower()}") for x in "AB"]
    if pair == [None, None]:
        return None
    letters = "".join("N" if letter is None else letter for letter in pair).upper()
    if not re.fullmatch("[NTC]{2}", letters):
        raise TilewrightError("a transpose is not N, T or C")
    return letters.replace("C", "T")  # conjugating a real matrix changes nothing


def blas_scaling(fields: CallArguments) -> str:
    """Return the scaling from A's mode, or else B's: 1 is a scalar, 2 a vector, more a block."""
    for names in (("scaleA", "scalea"), ("scaleB", "scaleb")):
        if fields.is_on(*names):
            mode = fields.text(*names) or ""
            if mode in ("2", "v"):
                return "rowwise"
            return "block" if mode.isdigit() and mode != "1" else "tensor"
    return "none"


def read_miopen_command(text: str, context: ReadContext) -> LoggedCall:
    """Parse a convolution command as the weight gradient of its layer, with channels last."""
    problem, directions = parse_miopen_command(text)
    if problem.channels_first:
        context.note("Its channels-first convolutions are taken with channels last.")
    is_fallback = bool(directions) and not directions & _WEIGHT_GRADIENT
    return LoggedCall(replace(problem, channels_first=False), is_fallback=is_fallback)


def parse_miopen_command(text: str) -> tuple[ConvBwdWeight, int]:
    """Return the weight gradient of a command's layer, and the command's mask of directions."""
    match = re.search(rf"""{MIOPEN_MARK}(?:\.exe)?[\s"',]+(\w+)""", text)
    if not match or match[1] not in _MIOPEN_DTYPES:
        raise TilewrightError(f"{match[1] if match else 'the command'} is not a convolution")
    flags = CallArguments.from_flags(text[match.end() :])
    if flags.text("m", "mode") not in (None, "conv"):
        raise TilewrightError("a transposed convolution")
    groups = flags.size("group_count", "g", default=1)
    channels = flags.size("in_channels", "c"), flags.size("out_channels", "k")
    if not groups or any(count % groups for count in channels):
        raise TilewrightError("the groups do not divide the channels")
    size, window, stride, padding, dilation = _spatial_sizes(flags)
    problem = ConvBwdWeight(
        flags.size("batchsize", "n"),
        channels[0] // groups,
        channels[1] // groups,
        size,
        window,
        stride,
        padding,
        dilation,
        groups,
        _MIOPEN_DTYPES[match[1]],
        channels_first=not (flags.text("in_layout", "I", "out_layout", "O") or "").endswith("C"),
    )
    return problem, flags.size("forw", "F", default=0)


def _spatial_sizes(flags: CallArguments) -> list[tuple[int, ...]]:
    rank = flags.size("spatial_dim", "_", default=2)
    if rank not in (2, 3):
        raise TilewrightError("spatial_dim is neither 2 nor 3")
    if flags.text("pad_mode", "z") not in (None, "default"):
        raise TilewrightError("the padding is given only as a pad_mode")
    return [
        tuple(
            flags.size(stem + "dhw"[axis], short[axis], default=default)
            for axis in range(3)[-rank:]
        )
        for stem, short, default in _SPATIAL_FLAGS
    ]


def read_tunableop_entry(text: str, context: ReadContext) -> LoggedCall:
    """Parse a line of TunableOp's untuned or tuned GEMMs."""
    op, sizes, *_ = re.findall(r"[\w:<>]+", text)
    return LoggedCall(tunableop_gemm(op, sizes))


def tunableop_gemm(op: str, sizes: str) -> Gemm:
    """Return the GEMM of a signature such as `GemmTunableOp_Half_TN` and `tn_64_8_512`."""
    op, sizes = op.lower(), sizes.lower()
    if not (kind := _TUNABLEOP_OP.fullmatch(op)):
        raise OmittedResult("results of operations other than GEMM")
    if not (match := _TUNABLEOP_SIZES.fullmatch(sizes)) or match["layout"] != kind[3]:
        raise TilewrightError(f"cannot read {sizes[:60]!r} as {kind[3]}_<m>_<n>_<k>")
    types = [
        normalise_dtype(_TUNABLEOP_COMPLEX.get(name, name))
        for name in _TUNABLEOP_TYPE.findall(kind[2])
    ]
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
