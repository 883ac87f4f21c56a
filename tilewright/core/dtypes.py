"""Names the element types, and parses the names that other tools give them."""

from tilewright.core.errors import unknown_name_error

_BYTES = {
    "fp64": 8, "fp32": 4, "tf32": 4, "int32": 4, "fp16": 2, "bf16": 2,
    "fp8": 1, "bf8": 1, "int8": 1, "fp4": 0.5,
    "complex64": 8, "complex128": 16,
    "fp8_bf8": 1, "bf8_fp8": 1,  # A's type, then B's
}  # fmt: skip

_ALIASES = {
    "double": "fp64", "f64": "fp64", "float64": "fp64",
    "float": "fp32", "f32": "fp32", "float32": "fp32", "single": "fp32",
    "half": "fp16", "f16": "fp16", "float16": "fp16",
    "bfloat16": "bf16", "xf32": "tf32", "f8": "fp8", "i8": "int8", "i32": "int32",
    "f32_c": "complex64", "f64_c": "complex128",
}  # fmt: skip


def dtype_name(text: str) -> str:
    """Return Tilewright's name for a type: `torch.float16`, `f16_r` and `FP16` are all `fp16`.

    A type that no built-in op takes keeps its own name.
    """
    name = text.strip().lower().removeprefix("torch.").removesuffix("_r")
    return _ALIASES.get(name, name)


def parse_dtype(text: str) -> str:
    """Return the name of a type that the built-in ops take, or raise."""
    if (name := dtype_name(text)) not in _BYTES:
        raise unknown_name_error("dtype", text, _BYTES)
    return name


def element_bytes(dtype: str) -> float:
    return _BYTES[dtype]


def default_out_dtype(dtype: str) -> str:
    """Return a GEMM's default output type: the input's, or bf16, since fp8 cannot hold a sum."""
    return "bf16" if dtype.endswith(("fp8", "bf8")) else dtype
