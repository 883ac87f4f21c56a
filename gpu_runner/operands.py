"""Random operands, and their rotation through more memory than any cache holds."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads.dtypes import element_bytes

Floats = NDArray[np.floating[Any]]

# A pool repeats one random pattern, so the host knows any element without reading the device.
# Its length is prime: no row or tile of an operand lines up with a repeat.
PERIOD = 1_048_573
VARIANCE = 1 / 3  # of the pattern, which is uniform on (-1, 1)
POISON = 0xFF  # bytes of this are NaN in every dtype
OUTPUT = "c"  # every other tensor is an input
_ALIGNMENT = 256

_STORAGE = {"fp16": np.float16, "bf16": np.uint16, "fp32": np.float32}


def size_of(dtype: str) -> int:
    return int(element_bytes(dtype))


def encode(values: Floats, dtype: str) -> NDArray[Any]:
    """`values` as the bits of `dtype`. NumPy has no bf16, which is the top half of an fp32."""
    if dtype != "bf16":
        return values.astype(_STORAGE[dtype])
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def decode(raw: NDArray[Any], dtype: str) -> NDArray[np.float32]:
    stored = raw.view(_STORAGE[dtype])
    if dtype == "bf16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


@cache
def pattern(tensor: str, dtype: str) -> NDArray[Any]:
    """Each input has its own, or a row of one could line up with a column of another."""
    return encode(np.random.default_rng(list(tensor.encode())).uniform(-1, 1, PERIOD), dtype)


@cache
def pattern_values(tensor: str, dtype: str) -> Floats:
    return decode(pattern(tensor, dtype), dtype).astype(np.float64)


class Pool:
    """Memory that is handed out in turn, so that a launch never finds its operands in a cache."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self._cursor = 0

    def take(self, size: int) -> int:
        size += -size % _ALIGNMENT
        # Outputs are checked on the start of the pool, which is therefore often in the cache.
        lowest = size if 3 * size <= self.size else 0
        start = max(self._cursor, lowest)
        if start + size > self.size:
            start = lowest
        self._cursor = start + size
        return self.address + start


class Rotation:
    """Where a problem's tensors lie: each in a pool of its own."""

    def __init__(self, sizes: Mapping[str, int], pool_for: Callable[[str, int], Pool]) -> None:
        self._tensors = [(name, size, pool_for(name, size)) for name, size in sizes.items()]

    def first(self) -> dict[str, int]:
        """The addresses that the reference describes."""
        return {name: pool.address for name, _, pool in self._tensors}

    def next(self) -> dict[str, int]:
        return {name: pool.take(size) for name, size, pool in self._tensors}
