"""Carries out the double's launches, GEMMs and transforms. An exception fails the call."""

import ctypes
import math
import os
from functools import cache, partial
from pathlib import Path

import numpy as np

from tests.gpu_runner.hip_double import user_kernels
from tests.gpu_runner.interpreter import interpret
from tilewright.core.plans import read_plan
from tilewright.gpu_runner.backends.base import GPU_CANARY
from tilewright.gpu_runner.family_registry import host_families
from tilewright.gpu_runner.kernels import triton_launches
from tilewright.gpu_runner.kernels.compiler import build_kernel, hsaco_metadata
from tilewright.gpu_runner.operands.encodings import decode, encode, size_of
from tilewright.gpu_runner.required_builds import builds_for

_ARCH = os.environ["DOUBLE_ARCH"]
_NOT_RUN = {"spin", os.environ.get("DOUBLE_DROPS")}
# The canary is far too large to interpret, and its output is never read.
_CANARY = triton_launches(GPU_CANARY.instance).launches[0].build
_TRANSPOSED = {111: False, 112: True}
_BLAS_TYPES = {0: np.float32, 2: np.float16}
_LT_TYPES = {"HIP_R_16F": "fp16", "HIP_R_16BF": "bf16", "HIP_R_8F_E4M3_FNUZ": "fp8_fnuz"}
_FFT_TYPES = {
    0x29: ("c8", "c8"), 0x2A: ("f4", "c8"), 0x2C: ("c8", "f4"),
    0x69: ("c16", "c16"), 0x6A: ("f8", "c16"), 0x6C: ("c16", "f8"),
}  # fmt: skip

_functions, _plans = {}, {}


@cache
def _launchers():
    """Map each code object that the plan needs to a function that creates its launcher."""
    plan = read_plan(Path(os.environ["DOUBLE_PLAN"]))
    specs = builds_for(plan.instances)
    for instance in plan.instances:
        if kernel := host_families().providers.get(instance.family):
            specs += kernel.check_builds(instance.problem, plan.target)
    code_objects = {spec: build_kernel(spec, _ARCH) for spec in specs}
    built_in = {
        code_object.code: partial(partial, _interpret, spec, code_object)
        for spec, code_object in code_objects.items()
    }
    return built_in | user_kernels.launchers(plan)


def load(function, image, name):
    # The length of a code object follows from its ELF header: the section table comes last.
    header = ctypes.string_at(image, 64)
    table, entry, entries = (
        int.from_bytes(header[start:stop], "little")
        for start, stop in ((40, 48), (58, 60), (60, 62))
    )
    code = ctypes.string_at(image, table + entry * entries)
    assert name.encode() in code
    _functions[function] = _launchers()[code]()


def launch(function, *arguments):
    _functions[function](*arguments)


def _interpret(spec, code_object, grid, block, shared_bytes, table):
    metadata = hsaco_metadata(code_object.code)
    assert block == (metadata[".max_flat_workgroup_size"], 1, 1)
    assert grid[1:] == (1, 1)
    assert shared_bytes == code_object.shared_bytes
    declared = [
        argument
        for argument in metadata[".args"]
        if not argument[".value_kind"].startswith("hidden")
    ]
    addresses = (ctypes.c_void_p * len(declared)).from_address(table)
    *values, global_scratch, profile_scratch = (
        int.from_bytes(ctypes.string_at(address, argument[".size"]), "little", signed=True)
        for address, argument in zip(addresses, declared, strict=True)
    )
    assert (global_scratch, profile_scratch) == (0, 0)
    for parameter, argument in zip(spec.parameters, declared[:-2], strict=True):
        assert (argument[".value_kind"] == "global_buffer") == parameter.type.startswith("*")
    if spec.function not in _NOT_RUN and spec != _CANARY:
        interpret(spec, grid[0], values, _ARCH)


def _array(address, dtype, shape, steps):
    size = np.dtype(dtype).itemsize
    span = 1 + sum((length - 1) * step for length, step in zip(shape, steps, strict=True))
    memory = (ctypes.c_byte * (span * size)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[step * size for step in steps])


def gemm(m, n, k, batch, a, b, c):
    def matrix(rows, columns, operation, address, kind, leading, stride):
        steps = (leading, 1) if _TRANSPOSED[operation] else (1, leading)
        return _array(address, _BLAS_TYPES[kind], (batch, rows, columns), (stride, *steps))

    matrix(m, n, *c)[...] = matrix(m, k, *a).astype(np.float32) @ matrix(k, n, *b)


def matmul(operation, a, b, d):
    """Compute hipBLASLt's D = scales * op(A) op(B) + bias, where the bias runs along D's rows."""
    from hip import hip, hipblaslt

    def attribute(name):
        number = getattr(hipblaslt.hipblasLtMatmulDescAttributes_t, f"HIPBLASLT_MATMUL_DESC_{name}")
        return _array(operation, np.int64, (number + 1,), (1,))[number].item()

    def view(address, kind, shape, steps):
        encoding = _LT_TYPES[hip.hipDataType(kind).name]
        return _array(address, f"u{size_of(encoding)}", shape, steps), encoding

    def matrix(address, layout):
        batch, stride, kind, _, rows, columns, leading = _array(
            layout, np.int64, (7,), (1,)
        ).tolist()
        return view(address, kind, (batch, rows, columns), (stride, 1, leading))

    def operand(name, address, layout, scale_axis):
        values = decode(*matrix(address, layout))
        values = values.swapaxes(1, 2) if _TRANSPOSED[attribute(f"TRANS{name}")] else values
        if not (scales := attribute(f"{name}_SCALE_POINTER")):
            return values
        shape, is_vector = [1, 1, 1], attribute(f"{name}_SCALE_MODE") == 3
        shape[scale_axis] = values.shape[scale_axis] if is_vector else 1
        return values * _array(scales, np.float32, shape, (1, 1, 1))

    result = operand("A", *a, 1) @ operand("B", *b, 2)
    if attribute("EPILOGUE") == hipblaslt.hipblasLtEpilogue_t.HIPBLASLT_EPILOGUE_BIAS:
        bias = attribute("BIAS_POINTER"), attribute("BIAS_DATA_TYPE")
        result += decode(*view(*bias, (result.shape[1], 1), (1, 1)))
    output, encoding = matrix(*d)
    output[...] = encode(result, encoding).view(output.dtype)


def make_plan(plan, rank, lengths, source, result, kind, batch):
    def sizes(address):
        return list((ctypes.c_longlong * rank).from_address(address))

    def steps(embedding, stride, distance):
        return [distance, *(stride * math.prod(sizes(embedding)[i + 1 :]) for i in range(rank))]

    assert not _plans, "an earlier plan was never destroyed"
    _plans[plan] = kind, batch, sizes(lengths), steps(*source), steps(*result)


def destroy_plan(plan):
    _plans.pop(plan, None)


def transform(plan, called_as, source, result, direction):
    kind, batch, lengths, source_steps, result_steps = _plans[plan]
    assert kind == called_as
    source_type, result_type = _FFT_TYPES[kind]
    real, inverse = source_type != result_type, direction == 1

    def shape(dtype):
        halved = real and dtype.startswith("c")
        return batch, *lengths[:-1], lengths[-1] // 2 + 1 if halved else lengths[-1]

    given = _array(source, source_type, shape(source_type), source_steps)
    assert np.isfinite(given).all()
    function = getattr(np.fft, f"{'i' * inverse}{'r' * real}fftn")
    answer = function(given, lengths, range(1, given.ndim), "forward" if inverse else "backward")
    given[...] = np.nan  # as the real library may
    _array(result, result_type, shape(result_type), result_steps)[...] = answer
