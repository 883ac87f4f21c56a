"""Builds and launches of Triton kernels, as plain data. Describing one needs no Triton."""

from dataclasses import dataclass
from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    type: str  # Triton's name: i32, i64, *fp16 ...
    aligned: bool = False  # a multiple of 16, which lets loads be 16 bytes wide
    small: bool = False  # a buffer under 2 GiB, which lets AMD use buffer loads


@dataclass(frozen=True)
class Build:
    """All that one code object depends on, besides its source, compiler and architecture."""

    module: str  # a file of `triton/`
    function: str
    parameters: tuple[Parameter, ...]
    constants: tuple[tuple[str, int], ...] = ()
    warps: int = 4
    stages: int = 1


@dataclass(frozen=True)
class Launch:
    build: Build
    groups: int
    arguments: tuple[int | str, ...]  # a string names a tensor, whose address comes later


def pointer(name: str, dtype: str, small: bool = False) -> Parameter:
    return Parameter(name, f"*{dtype}", aligned=True, small=small)
