"""Runs Triton kernels on host memory. Import it only where TRITON_INTERPRET=1 is set."""

import importlib
from functools import cache

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from tilewright.gpu_runner.kernels.compiler import triton_type
from tilewright.gpu_runner.kernels.launches import KernelParameter
from tilewright.gpu_runner.kernels.triton import fused_reduction
from tilewright.gpu_runner.operands.encodings import decode, encode

_ENCODINGS = {
    tl.bfloat16: "bf16",
    tl.float8e4nv: "fp8",
    tl.float8e5: "bf8",
    tl.float8e4b8: "fp8_fnuz",
    tl.float8e5b16: "bf8_fnuz",
}
_builder = interpreter.interpreter_builder


def _as_fp32(handle):
    encoding = _ENCODINGS.get(handle.dtype.scalar)
    return decode(handle.data, encoding) if encoding else handle.data.astype(np.float32)


def _dot(a, b, total, *_):
    product = (_as_fp32(a) @ _as_fp32(b)).astype(total.data.dtype)
    return interpreter.TensorHandle(product + total.data, total.dtype.scalar)


def _convert(source, kind, *_):
    values, encoding = _as_fp32(source), _ENCODINGS.get(kind.scalar)
    data = encode(values, encoding) if encoding else values.astype(interpreter._get_np_dtype(kind))
    return interpreter.TensorHandle(data, kind.scalar)


def _splat(kind, scalar):
    return interpreter.TensorHandle(
        np.full(kind.shape, scalar.data.item(0), scalar.data.dtype), scalar.dtype.scalar
    )


def _with_missing_types(original):
    def convert(source, kind, *rest):
        is_missing = source.dtype.scalar in _ENCODINGS or kind.scalar in _ENCODINGS
        return (_convert if is_missing else original)(source, kind, *rest)

    return convert


@cache
def _install():
    # The interpreter multiplies bf16 as integers, truncates to it, and lacks the FNUZ types.
    _builder.create_dot = _dot
    for name in ("create_fp_to_fp", "create_fp_trunc", "create_fp_ext"):
        setattr(_builder, name, _with_missing_types(getattr(_builder, name)))
    # It gives a scalar comparison the type of its operands, which is not a valid mask.
    _builder.create_splat = _splat
    # It would patch the language again at each call of a helper, which takes most of the time.
    interpreter._patch_lang(interpret)
    interpreter._patch_lang(tl.cdiv.fn)
    interpreter._patch_lang = lambda function: None
    # It has no assembler, and its stores are complete at once.
    fused_reduction.is_cdna = lambda: False
    # Its loop counter is a plain int, which cannot be divided as a compiled kernel's can.
    tl.range = lambda *bounds, **_: (_integer(index, "i32") for index in range(*bounds))


def _integer(value, kind):
    return _argument(KernelParameter("", kind), value, "")


def _descriptor(parameter, address, rows, columns):
    block = tl.str_to_ty(parameter.type, None).block_type
    base = _argument(KernelParameter("", f"*{block.element_ty}", aligned=True), address, "")
    sizes = [_integer(size, "i32") for size in (rows, columns)]
    strides = [_integer(stride, "i64") for stride in (columns, 1)]
    return tl.make_tensor_descriptor(base, sizes, strides, list(map(tl.constexpr, block.shape)))


def _argument(parameter, value, arch):
    if parameter.type.startswith("tensordesc"):
        return _descriptor(parameter, *value)
    kind = tl.str_to_ty(triton_type(parameter, arch), None)
    stored = {"i32": np.int32, "i64": np.int64}.get(parameter.type, np.uint64)
    # A compiled kernel relies on this hint, and the interpreter would not notice it is false.
    assert not parameter.aligned or value % 16 == 0, f"{parameter.name} is not aligned"
    return tl.tensor(interpreter.TensorHandle(np.array([value], stored), kind), kind)


def interpret(build, groups, values, arch):
    """Run every workgroup of a build, given its arguments as integers."""
    module = importlib.import_module(f"tilewright.gpu_runner.kernels.triton.{build.module}")
    _install()
    # Launches run one after another here, so none has to wait.
    vars(module).update(gdc_wait=lambda: None)
    kernel = getattr(module, build.function).rewrite()
    arguments = {
        parameter.name: _argument(parameter, value, arch)
        for parameter, value in zip(build.parameters, values, strict=True)
    }
    _builder.set_grid_dim(groups, 1, 1)
    with np.errstate(all="ignore"):
        for group in range(groups):
            _builder.set_grid_idx(group, 0, 0)
            kernel(**arguments, **{name: tl.constexpr(value) for name, value in build.constants})
