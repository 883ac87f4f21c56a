"""Parses the name of a Tensile solution into the problem's types and the kernel's parameters."""

import re
from functools import lru_cache

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, AxisValue

VARIANT_FIELDS = ("dtype", "out_dtype", "layout", "bias", "scaling")

_DTYPES = {
    "4xi8": "int8", "I8": "int8", "F8N": "fp8", "F8": "fp8", "B8N": "bf8", "B8": "bf8", "F4": "fp4",
    "F8B8N": "fp8_bf8", "F8B8": "fp8_bf8", "B8F8N": "bf8_fp8", "B8F8": "bf8_fp8",
    "S": "fp32", "D": "fp64", "H": "fp16", "B": "bf16", "I": "int32",
    "C": "complex64", "Z": "complex128",
}  # fmt: skip
_TYPE = "|".join(_DTYPES)
# Input, output and compute types (HHS_BH), or in older names the input's alone (HBH, SB).
_GEMM_TYPE = re.compile(
    rf"(?:Custom_)?Cijk_A(?P<a>ilk|lik)C?_B(?P<b>ljk|jlk)C?_(?P<input>{_TYPE})"
    rf"(?:(?P<output>{_TYPE})[SDHI]_|(?P<xf32>_MX)?_?)BH?(?=_|$)"
)
_SCALINGS = {"MXA32": "block", "SABV": "rowwise", "SAB": "tensor"}
# Letters, then numbers: WGM8, WG64_4_1, MI32x32x8x1. K1 stays text, as k is a size's name.
_PARAMETER = re.compile(r"(?<=_)(\d?)([A-Z][A-Za-z]+)(\d+(?:[x_]\d+)*)(?=_|$)")
_NUMBER = re.compile(r"(?<!\d)(0|[1-9]\d{0,8})(?!\d)")


def problem_type(name: str) -> str:
    """Return the part of a name that comes before its parameters."""
    return name.partition("_MT")[0]


def variant_columns(prefix: str) -> dict[str, str | None]:
    """Return `VARIANT_FIELDS` for a problem type. Tensile's C is column-major."""
    match = _GEMM_TYPE.match(prefix)
    if not match:
        raise TilewrightError(f"{prefix[:60]} is not a GEMM of known types")
    dtype = "tf32" if match["xf32"] else _DTYPES[match["input"]]
    usual_output = {"int8": "int32", "tf32": "fp32"}.get(dtype)
    options = prefix[match.end() :].split("_")
    return {
        "dtype": dtype,
        "out_dtype": _DTYPES.get(match["output"], usual_output),
        "layout": blas_layout(match["a"], match["b"]),
        "bias": str(any(option.startswith("Bias") for option in options)),
        "scaling": next((mode for option, mode in _SCALINGS.items() if option in options), None),
    }


def blas_layout(a: str, b: str) -> str:
    """Return the BLAS transposes, such as `nt`, for A and B with these indices."""
    return ("n" if a == "ilk" else "t") + ("n" if b == "ljk" else "t")


def architecture(name: str) -> str | None:
    """Return the architecture that a solution was built for. gfx90a is written 90a or 9010."""
    match = re.search(r"_ISA([1-9][0-9a-f]{2,3})(?:_|$)", name)
    return f"gfx{match[1].replace('9010', '90a')}" if match else None


def solution_axes(name: str) -> dict[str, AxisValue]:
    """Return an axis for each number in the name, and `solution`: the name as a template.

    Solutions that differ in one parameter then differ in one axis, which lets a model generalise,
    and `solution.format_map(axes)` gives back the exact name.
    """
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise TilewrightError(f"{name[:60]!r} is not the name of a solution")
    axes: dict[str, AxisValue] = {}

    def to_placeholders(parameter: re.Match[str]) -> str:
        pattern, names, values = _parse_parameter(*parameter.groups())
        fields = []
        for stem, value in zip(names, values, strict=True):
            axis = stem
            while axis in axes:  # two of Tensile's parameters can have the same initials
                axis += "_2"
            axes[axis] = value
            fields.append(axis)
        return pattern % tuple(fields)

    prefix = problem_type(name)
    solution = prefix + _PARAMETER.sub(to_placeholders, name.removeprefix(prefix))
    return {SPLIT_AXIS: 1, **axes, "solution": solution}


@lru_cache(maxsize=1 << 12)  # tens of thousands of names are made of a few hundred of these
def _parse_parameter(digit: str, letters: str, numbers: str) -> tuple[str, list[str], list[int]]:
    """Return a parameter's text with a placeholder for each axis, the axes, and their values."""
    if (letters, numbers) == ("GSU", "0"):  # Stream-K, which has no count of slices
        return digit + letters + numbers, [], []
    values = list(map(int, _NUMBER.findall(numbers)))
    names = _axis_names(letters, len(values))[: len(values)]
    return digit + letters + _NUMBER.sub("{%s}", numbers), names, values


def _axis_names(letters: str, count: int) -> list[str]:
    if letters == "MT" and count <= len(TILE_AXES):
        return list(TILE_AXES)
    if count == 1:
        return [SPLIT_AXIS if letters == "GSU" else letters.lower()]
    return [f"{letters.lower()}_{position}" for position in range(count)]
