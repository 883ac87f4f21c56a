"""Names an autotuned Triton kernel, and describes a call of it as a problem.

A `tuner` is any `triton.runtime.Autotuner`, also one whose kernel runs in the interpreter.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from tilewright.core.dtypes import dtype_name
from tilewright.core.files import stable_hash
from tilewright.core.ops.base import MAX_SIZE
from tilewright.core.ops.named import NamedProblem, tag_text
from tilewright.gpu_runner.autotuned.configs import config_table
from tilewright.policy.policy_file import KernelIdentity

OTHER_DIMS = "other_dims"

_NOT_A_SIZE = re.compile(r"stride|seed|(^|_)(offset|step)($|_)", re.IGNORECASE)
_A_TILE = re.compile(r"(?i:block|tile)|^B[A-Z]$")  # may equal a dimension only by chance
_JIT_TYPES = ("JITFunction", "InterpretedFunction", "ConstexprFunction", "GluonJITFunction")


def kernel_identity(tuner: Any) -> KernelIdentity:
    function = tuner.base_fn
    file = Path(function.__code__.co_filename).absolute()
    package = function.__globals__.get("__package__")
    parts = (package, file.stem.replace("__init__", ""), function.__name__)
    return KernelIdentity(
        name=".".join(filter(None, parts)),
        source=stable_hash(*_definitions(function, set())),
        triton=sys.modules["triton"].__version__.partition("+")[0],
        configs=tuple(config_table(tuner.configs)),
        file=str(file),
    )


def _definitions(function: FunctionType, seen: set[FunctionType]) -> Iterator[str]:
    """Yield a function's code, and that of the user's jit functions and constants that it names.

    Triton's own `cache_key` will not do: it changes when a line is added above the kernel.
    """
    seen.add(function)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # generated code, or a file that has since been edited
        yield function.__code__.co_code.hex()
        return
    definition: Any = tree.body[0]
    definition.decorator_list = []
    if ast.get_docstring(definition) is not None:
        del definition.body[0]
    yield ast.unparse(definition)
    code = function.__code__
    names = {name: function.__globals__.get(name) for name in code.co_names}
    names |= inspect.getclosurevars(function).nonlocals if code.co_freevars else {}
    for node in ast.walk(definition):
        value = _value_of(node, names)
        if type(value).__name__ in _JIT_TYPES:
            if value.fn not in seen and not value.fn.__module__.startswith("triton."):
                yield from _definitions(value.fn, seen)
        elif type(value).__name__ == "constexpr" and isinstance(value.value, int | float | str):
            yield repr(value.value)


def _value_of(node: ast.AST, names: Mapping[str, Any]) -> Any:
    """Return what a name such as `helpers.swizzle` refers to, or None."""
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _value_of(node.value, names)):
        return vars(owner).get(node.attr)
    return names.get(node.id) if isinstance(node, ast.Name) else None


class KernelCall(NamedTuple):
    """The sizes and tags of one call."""

    sizes: dict[str, int]  # in the kernel's order, and `other_dims` last
    tags: dict[str, str]

    def problem(self, op: str, *, with_other_dims: bool = False) -> NamedProblem:
        """Return the problem. It leaves out an `other_dims` of 1, unless told not to."""
        sizes = dict(self.sizes)
        if sizes[OTHER_DIMS] == 1 and len(sizes) > 1 and not with_other_dims:
            del sizes[OTHER_DIMS]
        return NamedProblem(op, tuple(sizes.items()), tuple(sorted(self.tags.items())))


@cache
def may_be_size(name: str) -> bool:
    """Return whether an integer argument that `key` leaves out might move the time."""
    return not _NOT_A_SIZE.search(name)


@cache
def may_be_dimension(name: str) -> bool:
    return may_be_size(name) and not _A_TILE.search(name)


def describe_call(tuner: Any, arguments: Mapping[str, Any]) -> KernelCall:
    """Return a call's sizes and tags, from its arguments by name.

    The tags are what Triton's key holds besides sizes. The sizes are the integer arguments, in the
    key or not, and the product of the first tensor's dimensions that none of those gives.
    """
    sizes, tags, dtypes, shape, keys = {}, {}, [], None, tuner.keys
    for name in tuner.arg_names:
        if name not in arguments:
            continue
        value = arguments[name]
        if type(value) is int:
            if name in keys and not 1 <= value <= MAX_SIZE:
                tags[name] = str(value)
            elif name in keys or may_be_size(name):
                sizes[name] = value if 1 <= value <= MAX_SIZE else 1
        elif hasattr(value, "data_ptr") or hasattr(value, "block_shape"):  # or its descriptor
            dtypes.append(_dtype_name((value if hasattr(value, "dtype") else value.base).dtype))
            shape = getattr(value, "shape", None) if shape is None else shape
        elif name in keys:
            tags[name] = tag_text(name, getattr(value, "__name__", value))
    is_free = "dtype" not in tags and "dtype" not in sizes  # the kernel may have such an argument
    if dtypes and is_free:
        tags["dtype"] = dtypes[0]
    if len(set(dtypes)) > is_free:
        tags["dtypes"] = "/".join(dtypes)
    dimensions = [size for name, size in sizes.items() if may_be_dimension(name)]
    sizes.setdefault(OTHER_DIMS, other_dims(shape or (), dimensions))
    return KernelCall(sizes, tags)


@cache
def _dtype_name(dtype: object) -> str:
    return dtype_name(str(dtype))


def other_dims(shape: Sequence[int], sizes: list[int]) -> int:
    """Return the least product of dimensions that are not in `sizes`, alone or with neighbours."""
    products, size = [], 1
    for end, dimension in enumerate(shape, 1):
        if (size := size * dimension) in sizes:
            (unused := sizes.copy()).remove(size)
            products.append(other_dims(shape[end:], unused))
            if products[-1] == 1:
                return 1
    return min([*products, max(shape[0], 1) * other_dims(shape[1:], sizes)]) if shape else 1
