"""Pickles a user's functions and kernels for a child process, even if it cannot import them.

`pickle` stores a function as its name, which is of no use for a lambda, a closure, or anything in
a script or a notebook. Those are stored as their code, with the globals that the code reads, so the
child never runs the script. This is what cloudpickle does, which `tilewright-lite` cannot require,
and which does not know Triton's kernels.
"""

import ast
import builtins
import dis
import inspect
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import _lru_cache_wrapper, cache, lru_cache, reduce
from importlib import import_module
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITCallable, JITFunction, KernelInterface

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
_CLASS_MACHINERY = ("__dict__", "__weakref__", "__slots__", "_abc_impl", "_backward_cls")
_DTYPE_NAMES = {id(value): name for name, value in vars(tl).items() if isinstance(value, tl.dtype)}


def dumps(value: object, copy_kernels: bool = False) -> bytes:
    """Pickle `value` for `pickle.loads` in a process with the same `sys.path`.

    With `copy_kernels`, even a kernel that could be imported is copied, which spares a compiler
    the import of the kernel's package and of torch.
    """
    _Pickler(file := io.BytesIO(), copy_kernels).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, copy_kernels: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._copy_kernels = copy_kernels
        self._can_import = cache(_can_import)
        self._globals: dict[int, dict[str, Any]] = {}  # what stands for each module's globals

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, JITCallable | KernelInterface):
            return self._reduce_kernel(value)
        if isinstance(value, FunctionType | type | _lru_cache_wrapper) and not self._has_name(
            value
        ):
            if isinstance(value, FunctionType):
                return self._reduce_function(value)
            if isinstance(value, type):
                return _reduce_class(value)
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType):
            if sys.modules.get(value.__name__) is value and self._can_import(value.__name__):
                return import_module, (value.__name__,)
            public = {name: item for name, item in vars(value).items() if name[:2] != "__"}
            return _module, (value.__name__,), public, None, None, _set_attributes
        return _reduce_part(value)

    def _has_name(self, value: Any, function: Any = None) -> bool:
        """Return whether the child finds `value` under its name, or under that of `function`."""
        module, name = (function or value).__module__, (function or value).__qualname__
        if not module or not self._can_import(module):
            return False
        if isinstance(value, type) and "<locals>" not in name:
            return True  # `pickle` knows built-in types that their modules do not list
        with suppress(AttributeError):
            return _imported(module, name) is value
        return False

    def _reduce_function(self, function: FunctionType) -> Any:
        scope = function.__globals__
        stand_in = {name: scope.get(name) for name in ("__name__", "__package__", "__file__")}
        signature = {
            name: getattr(function, name)
            for name in ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__")
        }
        annotations = inspect.get_annotations(function)
        # Triton reads a kernel's annotations. Those of other functions may name any class.
        signature["__annotations__"] = {n: a for n, a in annotations.items() if _is_for_triton(a)}
        arguments = (
            function.__code__,
            self._globals.setdefault(id(scope), stand_in),
            function.__closure__,
            signature,
        )
        state = _subset(scope, _global_names(function.__code__)), vars(function)
        return _function, arguments, state, None, None, _fill_function

    def _reduce_kernel(self, kernel: Any) -> Any:
        function = kernel.fn
        while not isinstance(function, FunctionType):
            function = function.fn
        is_tritons = function.__module__.startswith("triton.")
        if (is_tritons or not self._copy_kernels) and self._has_name(kernel, function):
            changed = {"configs": kernel.configs} if isinstance(kernel, Autotuner) else {}
            name = function.__module__, function.__qualname__
            return _imported, name, changed, None, None, _set_attributes
        if isinstance(kernel, Autotuner):
            # The child chooses each launch's config, so a subclass's own state is not needed.
            pruning = {
                "early_config_prune": kernel.early_config_prune,
                "perf_model": kernel.perf_model,
                "top_k": kernel.configs_top_k,
            }
            arguments = kernel.fn, kernel.arg_names, kernel.configs, kernel.keys
            return Autotuner, (*arguments, None, None, None, None, pruning)
        if kernel.fn is not function:  # `triton.heuristics`, or another plain wrapper
            return NotImplemented
        options = getattr(kernel, "kwargs", {})  # of an interpreted kernel
        if isinstance(kernel, JITFunction):
            options = {name: getattr(kernel, name) for name in _JIT_OPTIONS} | {
                "repr": kernel._repr
            }
        source = getattr(kernel, "src", None)
        lines = linecache.getlines(function.__code__.co_filename, function.__globals__)
        state = _subset(function.__globals__, _names_in_source(source, function)), source
        return _kernel, (type(kernel), function, options, lines), state, None, None, _fill_kernel


def _can_import(module: str) -> bool:
    """Return whether a new process would find this module, and could import it safely."""
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if top == "__main__" or spec is None or module not in sys.modules:
        return False
    # A module that is still being imported has called `tune`, and would call it again.
    if getattr(getattr(sys.modules[module], "__spec__", None), "_initializing", False):
        return False
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    return found is not None and found.origin == spec.origin


def _reduce_class(cls: type) -> Any:
    slots = _subset(vars(cls), ["__slots__"])
    skipped = (*_CLASS_MACHINERY, *slots.get("__slots__", ()))
    members = {name: member for name, member in vars(cls).items() if name not in skipped}
    arguments = cls.__name__, cls.__bases__, {"__module__": cls.__module__, **slots}
    return type(cls), arguments, members, None, None, _set_attributes


def _reduce_part(value: Any) -> Any:
    """Reduce the parts of functions and classes that `pickle` refuses or would duplicate."""
    if isinstance(value, CodeType):
        return marshal.loads, (marshal.dumps(value),)
    if isinstance(value, CellType):
        state = {}
        with suppress(ValueError):  # the variable is not yet assigned
            state["cell_contents"] = value.cell_contents
        return _cell, (), state, None, None, _set_attributes
    if isinstance(value, staticmethod | classmethod):
        return type(value), (value.__func__,)
    if isinstance(value, property):
        return property, (value.fget, value.fset, value.fdel)
    if isinstance(value, MappingProxyType):
        return dict, (dict(value),)
    if id(value) in _DTYPE_NAMES:
        return _imported, (tl.__name__, _DTYPE_NAMES[id(value)])
    return NotImplemented


def _is_for_triton(annotation: object) -> bool:
    module = getattr(annotation, "__module__", "")
    return isinstance(annotation, str) or module.partition(".")[0] in ("triton", "builtins")


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _names_in_source(source: str | None, function: FunctionType) -> set[str]:
    """Return the globals that Triton looks up, which include those of annotations and defaults."""
    if source is None:  # the interpreter runs the whole `def` again, with its decorators
        source = inspect.cleandoc("\n" + inspect.getsource(function))
    definition: Any = ast.parse(source).body[0]
    definition.decorator_list = []
    names = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
    return names - set(function.__code__.co_varnames)


def _subset(scope: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: scope[name] for name in names if name in scope}


# The functions below run in the child. An object is made first and filled afterwards, so that
# functions and classes may refer to each other.


def _imported(module: str, name: str) -> Any:
    return reduce(getattr, name.split("."), import_module(module))


def _module(name: str) -> ModuleType:
    return ModuleType(name)


def _cell() -> CellType:
    return CellType()


def _cached(function: Any, parameters: Mapping[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _set_attributes(owner: object, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _function(
    code: CodeType, scope: dict[str, Any], cells: Any, signature: Mapping[str, Any]
) -> FunctionType:
    scope.setdefault("__builtins__", builtins)
    _set_attributes(function := FunctionType(code, scope, closure=cells), signature)
    return function


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    function.__globals__.update(state[0])
    vars(function).update(state[1])


def _kernel(kind: Any, function: FunctionType, options: Mapping[str, Any], lines: list[str]) -> Any:
    # Triton reads the kernel's source, and a notebook's cell has no file.
    path = function.__code__.co_filename
    linecache.cache[path] = (sum(map(len, lines)), None, lines, path)
    return kind(function, **options)


def _fill_kernel(kernel: Any, state: tuple[dict[str, Any], str | None]) -> None:
    kernel.fn.__globals__.update(state[0])
    if state[1] is not None:
        kernel._unsafe_update_src(state[1])
