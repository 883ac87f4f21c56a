"""What the name of a Tensile solution says: the problem's types, and the kernel's parameters."""

import re

from workloads.errors import TilewrightError
from workloads.instances import SPLIT_AXIS, TILE_AXES, AxisValue

_DTYPES = {
    "4xi8": "int8", "I8": "int8", "F8N": "fp8", "F8": "fp8", "B8N": "bf8", "B8": "bf8",
    "S": "fp32", "D": "fp64", "H": "fp16", "B": "bf16", "I": "int32",
}  # fmt: skip
_TYPE = "|".join(_DTYPES)
# Input, output and compute types (HHS_BH), or in older names the input's alone (HBH, SB).
_GEMM = re.compile(
    rf"Cijk_A(?P<a>ilk|lik)_B(?P<b>ljk|jlk)_(?P<input>{_TYPE})"
    rf"(?:(?P<output>{_TYPE})[SDHI]_|(?P<xf32>_MX)?_?)BH?(?=_|$)"
)
# Letters, then numbers: WGM8, WG64_4_1, MI32x32x8x1. K1 stays text, as k is a size's name.
_PARAMETER = re.compile(r"(?<=_)(\d?)([A-Z][A-Za-z]+)(\d+(?:[x_]\d+)*)(?=_|$)")
_NUMBER = re.compile(r"(?<!\d)(0|[1-9]\d{0,8})(?!\d)")


def problem_type(name: str) -> str:
    """The part of a name that comes before its parameters."""
    return name.partition("_MT")[0]


def variant_columns(prefix: str) -> dict[str, str | None]:
    """The native table's columns for a problem type. Tensile's C is column-major."""
    match = _GEMM.match(prefix)
    if not match:
        raise TilewrightError(f"{prefix[:60]} is not a real GEMM with inputs of one known type")
    dtype = "tf32" if match["xf32"] else _DTYPES[match["input"]]
    usual_output = {"int8": "int32", "tf32": "fp32"}.get(dtype)
    options = prefix[match.end() :].split("_")
    return {
        "dtype": dtype,
        "out_dtype": _DTYPES.get(match["output"], usual_output),
        "layout": ("n" if match["a"] == "ilk" else "t") + ("n" if match["b"] == "ljk" else "t"),
        "bias": str(any(option.startswith("Bias") for option in options)),
        "scaling": "rowwise" if "SABV" in options else "tensor" if "SAB" in options else None,
    }


def solution_axes(name: str) -> dict[str, AxisValue]:
    """An axis for each number in the name, and `solution`: the name with `{axis}` in its place.

    So solutions that differ in one parameter differ in one axis, which lets a model generalise,
    and `solution.format_map(axes)` gives back the exact name.
    """
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise TilewrightError(f"{name[:60]!r} is not the name of a solution")
    axes: dict[str, AxisValue] = {}

    def lifted(parameter: re.Match[str]) -> str:
        digit, letters, numbers = parameter.groups()
        if (letters, numbers) == ("GSU", "0"):  # Stream-K, which has no count of slices
            return parameter[0]
        names = iter(_axis_names(letters, len(_NUMBER.findall(numbers))))

        def field(number: re.Match[str]) -> str:
            axis = next(names)
            while axis in axes:  # two of Tensile's parameters can have the same initials
                axis += "_2"
            axes[axis] = int(number[0])
            return f"{{{axis}}}"

        return digit + letters + _NUMBER.sub(field, numbers)

    prefix = problem_type(name)
    solution = prefix + _PARAMETER.sub(lifted, name.removeprefix(prefix))
    return {SPLIT_AXIS: 1, **axes, "solution": solution}


def _axis_names(letters: str, count: int) -> list[str]:
    if letters == "MT" and count <= len(TILE_AXES):
        return list(TILE_AXES)
    if count == 1:
        return [SPLIT_AXIS if letters == "GSU" else letters.lower()]
    return [f"{letters.lower()}_{position}" for position in range(count)]
