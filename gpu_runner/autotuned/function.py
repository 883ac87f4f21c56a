"""Describes a function on torch tensors whose configs are to be timed, and sends it to children."""

import pickle
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem

_IMPORT_HINT = "Define it in a module that can be imported, or create it inside `inputs`."
_LIBRARIES = {"tilewright", "torch", "triton", "numpy", *sys.stdlib_module_names}


class TorchFunction(NamedTuple):
    """What a child process needs to check and time a family's instances."""

    inputs: Callable[[Problem], Sequence[Any]]
    launch: Callable[..., object]  # takes a Config and then the inputs; may raise CannotRun
    reference: Callable[..., object] | None = None  # with none, configs must agree with each other
    tolerance: float | None = None  # relative to the largest expected value; by default, by dtype


# Called in a child. It can be pickled and is small, since it is sent with each problem.
FunctionLoader = Callable[[], TorchFunction]


class PickledValue:
    """A user's functions, pickled once into a temporary file that lasts as long as this object.

    `companions` are loaded too, for the effect that this has on their modules.
    """

    def __init__(self, value: object, companions: object = None) -> None:
        from tilewright.gpu_runner.autotuned.pickling import dumps  # imports Triton

        try:
            data = dumps((value, companions))
        except Exception as error:  # an object's own `__reduce__` may raise anything
            raise TilewrightError(
                "The functions run in a child process, and use something that cannot be copied "
                f"to it: {error}. {_IMPORT_HINT}"
            ) from error
        self._file = tempfile.NamedTemporaryFile(prefix="tilewright-")  # noqa: SIM115
        self._file.write(data)
        self._file.flush()
        self.load: Callable[[], Any] = partial(_load, self._file.name)


@cache
def _load(path: str) -> Any:
    data = Path(path).read_bytes()
    try:
        return pickle.loads(data)[0]
    except Exception as error:
        raise TilewrightError(
            "The functions run in a child process, and use something that it cannot load: "
            f"{describe_error(error)}. {_IMPORT_HINT}"
        ) from error


def is_library(module: str | None) -> bool:
    """Return whether a module's name is that of Python, torch, Triton, NumPy or Tilewright."""
    return (module or "").partition(".")[0] in _LIBRARIES


def describe_error(error: BaseException) -> str:
    """Return an exception in one line, with the innermost line of the user's that it passed."""
    message = next(iter(str(error).strip().splitlines()), "")
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(frame.f_globals.get("__name__"))
    ]
    return f"{type(error).__name__}: {message}".rstrip(": .") + "".join(places[-1:])
