"""Describes builds and launches of Triton kernels as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

from tilewright.core.amd_kernels import COMPILER_AXES
from tilewright.core.instances import AxisValue, Config

_COMPILER_OPTIONS = {
    "warps": "num_warps",
    "stages": "num_stages",
    **{a.name: a.name for a in COMPILER_AXES},
}


class KernelParameter(NamedTuple):
    name: str
    type: str  # i32, i64, a pointer such as *fp16, or a tensor descriptor
    aligned: bool = False  # a multiple of 16, which lets loads be 16 bytes wide
    small: bool = False  # a buffer under 2 GiB, which lets AMD use buffer loads


class DescriptorMatrix(NamedTuple):
    """A row-major tensor that a kernel takes through a descriptor."""

    tensor: str
    rows: int
    columns: int


ArgumentValue = int | str | DescriptorMatrix  # a string names a tensor, by its address at launch


class KernelArgument(NamedTuple):
    parameter: KernelParameter
    value: ArgumentValue


@dataclass(frozen=True)
class BuildSpec:
    """Everything that a code object depends on, except its source, compiler and architecture."""

    module: str  # within `triton/`
    function: str
    parameters: tuple[KernelParameter, ...]
    constants: tuple[tuple[str, AxisValue], ...] = ()
    options: tuple[tuple[str, AxisValue], ...] = ()  # compiler options


class Launch(NamedTuple):
    """One launch of a build, on a one-dimensional grid of `groups` workgroups."""

    build: BuildSpec
    groups: int
    arguments: tuple[ArgumentValue, ...]
    persistent: bool = False  # the grid is capped at what the device can keep resident
    early: bool = False  # it may start before the previous launch ends

    @classmethod
    def of(
        cls,
        kernel: Any,
        groups: int,
        arguments: Iterable[KernelArgument],
        constants: Mapping[str, AxisValue],
        config: Config,
    ) -> Self:
        """Describe a launch of a `triton.jit` function, with the arguments in any order.

        Axes of `config` such as `warps` and `stages` become compiler options.
        """
        ordered = sorted(
            arguments, key=lambda argument: kernel.arg_names.index(argument.parameter.name)
        )
        parameters, values = zip(*ordered, strict=True)
        module, name = kernel.fn.__module__.partition(".triton.")[2], kernel.fn.__name__
        options = tuple(
            (_COMPILER_OPTIONS[axis], value)
            for axis, value in config.items
            if axis in _COMPILER_OPTIONS
        )
        build = BuildSpec(module, name, parameters, tuple(constants.items()), options)
        return cls(build, groups, values)


class LaunchSequence(NamedTuple):
    """The launches that make up an instance, in order."""

    launches: list[Launch]
    workspace_bytes: int = 0


def unpipelined(warps: int) -> Config:
    """Return the compiler options for a kernel with nothing to tune."""
    return Config((("stages", 1), ("warps", warps)))


@lru_cache(maxsize=1024)
def descriptor(
    name: str, dtype: str, sizes: tuple[int, ...], tile: tuple[int, ...], tensor: str
) -> KernelArgument:
    parameter = KernelParameter(name, f"tensordesc<{dtype}{list(tile)}>")
    return KernelArgument(parameter, DescriptorMatrix(tensor, *sizes))


@lru_cache(maxsize=1024)
def pointer(name: str, dtype: str, small: bool = False, tensor: str = "") -> KernelArgument:
    return KernelArgument(
        KernelParameter(name, f"*{dtype}", aligned=True, small=small), tensor or name
    )


@lru_cache(maxsize=1024)
def integer(name: str, value: int, wide: bool = True, aligned: bool = False) -> KernelArgument:
    return KernelArgument(KernelParameter(name, "i64" if wide else "i32", aligned), value)
