"""Hashes live Python functions, so that a changed function does not resume from its old timings."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from triton.runtime.jit import JITCallable, KernelInterface

from tilewright.core.files import stable_hash
from tilewright.gpu_runner.autotuned.function import is_library

_PLAIN = (bool, int, float, str, bytes, type(None), torch.dtype)


def code_fingerprint(value: object) -> str:
    """Return a hash of the user's code and constants that `value` reaches.

    Line numbers, comments, a kernel's list of configs and the values in tensors do not count.
    """
    return stable_hash(*_parts(value, {}))[:8]


def _parts(value: Any, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, torch.Tensor):
        yield tuple(value.shape), str(value.dtype)
    elif id(value) not in seen:
        seen[id(value)] = value  # kept, so that no other object gets its id
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _contents(value):
            yield from _parts(part, seen)


def _contents(value: Any) -> list[object]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return [*sorted(map(repr, value))]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, JITCallable | KernelInterface):
        return [value.fn]
    if isinstance(value, partial):
        return [value.func, value.args, *value.keywords.items()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if type(value).__name__ == "constexpr":
        return [value.value]
    wrapped = [value.__wrapped__] if callable(value) and hasattr(value, "__wrapped__") else []
    if isinstance(value, ModuleType) or is_library(getattr(value, "__module__", "builtins")):
        return wrapped
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, *(value.__kwdefaults__ or {}).items()
        return [value.__code__, defaults, *_values_read_by(value)]
    if isinstance(value, type):
        return [member for name, member in vars(value).items() if name != "__firstlineno__"]
    return [type(value), *getattr(value, "__dict__", {}).items()] if callable(value) else []


def _values_read_by(function: FunctionType) -> list[object]:
    """Return a function's globals and cells, and what it may read of the user's modules in them."""
    names = list(dict.fromkeys(_names(function.__code__)))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not yet assigned
            values.append(cell.cell_contents)
    modules = [v for v in values if isinstance(v, ModuleType) and not is_library(v.__name__)]
    return [
        *values,
        *(vars(each)[name] for each in modules for name in names if name in vars(each)),
    ]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
