"""Builds and launches of Triton kernels, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self


class Parameter(NamedTuple):
    name: str
    type: str  # i32, i64, or a pointer such as *fp16
    aligned: bool = False  # a multiple of 16, which lets loads be 16 bytes wide
    small: bool = False  # a buffer under 2 GiB, which lets AMD use buffer loads


class Argument(NamedTuple):
    parameter: Parameter
    value: int | str  # a string names a tensor, whose address comes later


@dataclass(frozen=True)
class Build:
    """All that one code object depends on, besides its source, compiler and architecture."""

    module: str  # within `triton/`
    function: str
    parameters: tuple[Parameter, ...]
    constants: tuple[tuple[str, int], ...] = ()
    warps: int = 4
    stages: int = 1


@dataclass(frozen=True)
class Launch:
    build: Build
    groups: int
    arguments: tuple[int | str, ...]

    @classmethod
    def of(
        cls,
        kernel: Any,
        groups: int,
        arguments: Iterable[Argument],
        constants: Mapping[str, int],
        warps: int = 4,
        stages: int = 1,
    ) -> Self:
        """A launch of a `triton.jit` function, whose signature gives the order of arguments."""
        ordered = sorted(arguments, key=lambda each: kernel.arg_names.index(each.parameter.name))
        parameters, values = zip(*ordered, strict=True)
        module, name = kernel.fn.__module__.partition(".triton.")[2], kernel.fn.__name__
        build = Build(module, name, parameters, tuple(constants.items()), warps, stages)
        return cls(build, groups, values)


class Recipe(NamedTuple):
    """The launches that make up an instance, in order."""

    launches: list[Launch]
    workspace_bytes: int = 0


def pointer(name: str, dtype: str, small: bool = False, tensor: str = "") -> Argument:
    return Argument(Parameter(name, f"*{dtype}", aligned=True, small=small), tensor or name)


def integer(name: str, value: int, wide: bool = True, aligned: bool = False) -> Argument:
    return Argument(Parameter(name, "i64" if wide else "i32", aligned), value)
