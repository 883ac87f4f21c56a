"""Runs users' kernels for the double: Triton's are interpreted, and C++ runs on the host."""

import ctypes
import itertools
from functools import partial

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from tests.gpu_runner.hip_double import host_kernels
from tests.gpu_runner.interpreter import _builder, _install
from tests.gpu_runner.interpreter import _dot as _float_dot
from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.family_registry import host_families
from tilewright.gpu_runner.kernels.compiler import cached_code_object, hsaco_metadata
from tilewright.gpu_runner.operands.encodings import decode, encode
from tilewright.gpu_runner.user_kernels.providers import SourceProvider

_SCALARS = {"i32": np.int32, "i64": np.int64, "fp32": np.float32, "u1": np.bool_}


def launchers(plan):
    """Map the code of each user's kernel in a plan to a function that creates its launcher."""
    found, providers = {}, host_families().providers
    for instance in plan.instances:
        kernel = providers.get(instance.family)
        try:
            builds = kernel.builds(instance, plan.target) if kernel else {}
        except TilewrightError:
            continue
        for job, call in builds.items():
            if job.is_built():
                code_object = cached_code_object(job.key, plan.target.arch, call.compile)
                found[code_object.code] = (
                    partial(host_kernels.launcher_of, kernel, call)
                    if isinstance(kernel, SourceProvider)
                    else partial(partial, _interpret, call, code_object)
                )
    return found


def _interpret(call, code_object, grid, block, shared_bytes, table):
    kernel, signature, constants, hints, *_ = call.compile.args
    metadata = hsaco_metadata(code_object.code)
    assert (block, shared_bytes) == ((code_object.threads, 1, 1), code_object.shared_bytes)
    declared = [
        argument
        for argument in metadata[".args"]
        if not argument[".value_kind"].startswith("hidden")
    ]
    addresses = (ctypes.c_void_p * len(declared)).from_address(table)
    raw = (
        ctypes.string_at(address, argument[".size"])
        for address, argument in zip(addresses, declared, strict=True)
    )
    arguments = dict(constants)
    for position, (name, kind) in enumerate(signature.items()):
        if name not in constants:
            [value] = data = np.frombuffer(next(raw), _SCALARS.get(kind, np.uint64)).copy()
            assert ["tt.divisibility", 16] not in hints[position,] or value % 16 == 0
            kind = tl.str_to_ty(kind, None)
            arguments[name] = tl.tensor(interpreter.TensorHandle(data, kind), kind)
    assert list(raw) == [bytes(8)] * 2
    _install()
    _builder.create_atomic_rmw, _builder.create_dot = _add, _dot
    function = interpreter.InterpretedFunction(kernel.fn).rewrite()
    _builder.set_grid_dim(*grid)
    with np.errstate(all="ignore"):
        for index in itertools.product(*map(range, grid)):
            _builder.set_grid_idx(*index)
            function(**arguments)


def _dot(a, b, total, *rest):
    if total.dtype.scalar.is_floating():
        return _float_dot(a, b, total, *rest)
    return interpreter.TensorHandle(a.data.astype(np.int32) @ b.data + total.data, tl.int32)


def _add(operation, pointers, values, mask, *_):
    """Add atomically, which the interpreter cannot do for bf16."""
    assert operation == interpreter._ir.ATOMIC_OP.FADD
    encoding, memory = str(values.dtype.scalar), interpreter._interpreter
    before = memory.load(pointers.data, mask.data, values.data, values.data.dtype)
    total = decode(before, encoding) + decode(values.data, encoding)
    memory.store(pointers.data, encode(total, encoding), mask.data)
    return interpreter.TensorHandle(before, values.dtype.scalar)
