"""Records `kernel[grid](...)` instead of launching it, specialised as Triton's JIT would do."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import triton
from triton.backends.amd.compiler import HIPOptions
from triton.backends.nvidia.compiler import CUDAOptions
from triton.compiler import CompilationError
from triton.runtime.autotuner import Heuristics
from triton.runtime.jit import JITFunction, KernelInterface

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.files import stable_hash
from tilewright.gpu_runner.kernels.compiler import (
    BuildError,
    CodeObject,
    compile_triton,
    triton_type,
)
from tilewright.gpu_runner.kernels.launches import KernelParameter
from tilewright.gpu_runner.user_kernels.recording import (
    CallArgument,
    DeviceTensor,
    KernelCall,
    LaunchRecording,
    call_argument,
    launch_dims,
)

# Each vendor's compiler ignores the other's options, so one launch can serve both vendors.
_OPTIONS = {*HIPOptions.__dataclass_fields__, *CUDAOptions.__dataclass_fields__}
_INTEGER_TYPES = {"int64": "i64", "int32": "i32", "int8": "i8", "uint8": "u8"}
_SCRATCH_POINTERS = (0, 0)  # Triton appends them to every kernel


@contextmanager
def recording_launches(recording: LaunchRecording, arch: str) -> Iterator[None]:
    """Patch Triton so that launches within the block are added to `recording`."""

    def subscript(kernel: Any, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: recording.add(_record_call(kernel, grid, args, kwargs, arch))

    original, KernelInterface.__getitem__ = KernelInterface.__getitem__, subscript
    try:
        yield
    finally:
        KernelInterface.__getitem__ = original


def kernel_files(values: Iterable[object]) -> set[Path]:
    """Return the files of the kernels in `values` or its modules, and of any they can call."""
    files: set[Path] = set()
    unvisited = list(values)
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, ModuleType):
            unvisited += [
                item for item in vars(value).values() if isinstance(item, KernelInterface)
            ]
        elif isinstance(value, KernelInterface):
            function = _unwrapped(value).fn
            file = Path(function.__code__.co_filename)
            if file not in files and not file.is_relative_to(Path(triton.__file__).parent):
                files.add(file)
                unvisited += function.__globals__.values()
    return files


def _unwrapped(kernel: Any) -> Any:
    """Return the `triton.jit` function inside any `triton.autotune` or `triton.heuristics`."""
    return _unwrapped(kernel.fn) if isinstance(kernel.fn, KernelInterface) else kernel


def _record_call(
    kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any], arch: str
) -> KernelCall:
    """Return one launch as data. The config's values replace those of `triton.autotune`."""
    while kernel is not _unwrapped(kernel):
        for name, rule in kernel.values.items() if isinstance(kernel, Heuristics) else ():
            kwargs[name] = rule(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
        kernel = kernel.fn
    if not isinstance(kernel, JITFunction):  # TRITON_INTERPRET is set
        kernel = JITFunction(kernel.fn, **kernel.kwargs)
    options = {name: kwargs.pop(name) for name in sorted(kwargs.keys() - set(kernel.arg_names))}
    for name in options.keys() - _OPTIONS:
        raise unknown_name_error("argument", name, [*kernel.arg_names, "num_warps", "num_stages"])
    if options.get("num_ctas", 1) != 1:
        raise TilewrightError("num_ctas must be 1: clusters are not launched")
    bound = inspect.signature(kernel.fn).bind(*args, **kwargs)
    bound.apply_defaults()

    signature, constants, values = {}, {}, []
    hints: dict[tuple[int], list[list[Any]]] = {}
    for parameter, argument in zip(kernel.params, bound.arguments.values(), strict=True):
        if _is_constant(parameter, argument):
            signature[parameter.name], constants[parameter.name] = "constexpr", argument
            continue
        value = call_argument(argument)
        signature[parameter.name] = kind = parameter.annotation_type or _type_of(value, arch)
        values.append(float(argument) if kind.startswith("fp") else value)
        hints[parameter.num,] = _hints(parameter, values[-1], arch)
    printable = {name: _printable(value) for name, value in constants.items()}
    facts = {"signature": signature, "constants": printable, "options": options}
    return KernelCall(
        name=kernel.fn.__name__,
        key=stable_hash(kernel.fn.__module__, kernel.src, facts, list(hints.items())),
        facts=facts,
        compile=partial(_compile, kernel, signature, constants, hints, options, arch),
        grid=launch_dims("grid", grid(bound.arguments) if callable(grid) else grid),
        arguments=(*values, *_SCRATCH_POINTERS),
    )


def _compile(kernel: Any, *arguments: Any) -> CodeObject:
    try:
        return compile_triton(kernel, *arguments)
    except BuildError as error:
        raise BuildError(_message_with_line(kernel, error)) from error


def _message_with_line(kernel: Any, error: BuildError) -> str:
    """Return a compile error with its file and line.

    Triton counts lines from the kernel's `def`, and puts the reason last in a chain of exceptions.
    """
    compile_error = error.__cause__
    if not isinstance(compile_error, CompilationError) or not hasattr(compile_error.node, "lineno"):
        return str(error)
    lines, first = inspect.getsourcelines(kernel.fn)
    heading = next(i for i, line in enumerate(lines) if line.lstrip().startswith("def "))
    line, cause = first + heading + compile_error.node.lineno - 1, compile_error
    while cause.__cause__ and not getattr(cause, "error_message", None):
        cause = cause.__cause__
    reason = getattr(cause, "error_message", None) or cause
    return f"{kernel.fn.__code__.co_filename}, line {line}: {str(reason).strip() or repr(reason)}"


def _is_constant(parameter: Any, argument: object) -> bool:
    is_one = type(argument) is int and argument == 1
    may_vary = parameter.do_not_specialize or parameter.annotation_type
    return bool(parameter.is_constexpr or argument is None or (is_one and not may_vary))


def _type_of(value: CallArgument, arch: str) -> str:
    if isinstance(value, DeviceTensor):
        element = _INTEGER_TYPES.get(value.dtype, value.dtype)
        return triton_type(KernelParameter("", f"*{element}"), arch)
    if isinstance(value, bool | float):
        return "u1" if isinstance(value, bool) else "fp32"
    return "i32" if -(2**31) <= value < 2**31 else "i64"


def _hints(parameter: Any, value: CallArgument, arch: str) -> list[list[Any]]:
    """Return the alignment and size hints that Triton's JIT would give this argument."""
    if parameter.do_not_specialize or isinstance(value, bool | float):
        return []
    is_aligned = isinstance(value, DeviceTensor) or value % 16 == 0
    is_small = isinstance(value, DeviceTensor) and value.nbytes < 2**31 and arch.startswith("gfx")
    return [["tt.divisibility", 16]] * (
        is_aligned and not parameter.do_not_specialize_on_alignment
    ) + [["tt.pointer_range", 32]] * is_small


def _printable(constant: Any) -> object:
    if isinstance(constant, KernelInterface):
        return f"{constant.fn.__module__}.{constant.fn.__qualname__}"
    return constant if isinstance(constant, int | float | str | None) else repr(constant)
