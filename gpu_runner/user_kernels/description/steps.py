"""What a description's `launch` asked of the device, as plain data."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.drivers.base import Sizes
from tilewright.gpu_runner.kernels.compiler import Binary
from tilewright.gpu_runner.user_kernels.description.tensors import DeviceTensor

Value = DeviceTensor | int | float

_ALIGNMENT = 256


@dataclass(frozen=True)
class Call:
    """One launch of one kernel."""

    name: str
    key: str  # identifies its build, with the architecture and the compiler
    facts: dict[str, Any]  # what makes this build differ from the kernel's others, for people
    compile: Callable[[], Binary]
    grid: Sizes
    arguments: tuple[Value, ...]
    block: Sizes | None = None  # None where the compiler decides it, and the shared memory
    shared_bytes: int = 0


@dataclass
class Recording:
    steps: list[Call | DeviceTensor] = field(default_factory=list)  # a tensor is to be zeroed
    workspace_bytes: int = 0

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]

    def add(self, call: Call) -> None:
        if min(call.grid):  # as Triton does, pass over an empty grid
            self.steps.append(call)

    def writable(self, tensor: DeviceTensor) -> DeviceTensor:
        return replace(tensor, on_zero=self.steps.append)

    def empty(self, dtype: str, shape: tuple[int, ...]) -> DeviceTensor:
        tensor = DeviceTensor.declare("workspace", (dtype, shape))
        tensor = replace(tensor, offset=self.workspace_bytes)
        self.workspace_bytes += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        return self.writable(tensor)


def sizes(what: str, given: Any) -> Sizes:
    """A grid or a block, from a whole number or up to three."""
    try:
        found = [*map(operator.index, given if isinstance(given, tuple | list) else [given])]
    except TypeError:
        found = []
    if not 1 <= len(found) <= 3 or min(found) < 0:
        raise TilewrightError(f"A {what} is one to three whole numbers, not {given!r}")
    x, y, z = (*found, 1, 1)[:3]
    return x, y, z


def value_of(argument: object) -> Value:
    argument = argument.item() if isinstance(argument, np.generic) else argument
    if not isinstance(argument, DeviceTensor | int | float):
        raise TilewrightError(
            f"A kernel's argument is a tensor or a number, and {argument!r:.60} is neither"
        )
    return argument
