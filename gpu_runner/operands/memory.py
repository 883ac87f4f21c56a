"""A device's memory, allocated once and reused from problem to problem."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.fft import FftOperand
from tilewright.gpu_runner.kernel import require_memory
from tilewright.gpu_runner.operands.encodings import Floats, decode, size_of
from tilewright.gpu_runner.operands.tensors import POISON, Access, Tensor

# MERGED: The host's memory, behind the same calls as a GPU's.

_CACHE_LINE = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def installed_bytes() -> int:
    """The machine's memory, or the container's share of it."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(installed, int(limit)) if limit.isdigit() else installed


def fft_view(address: int, side: FftOperand, dtype: str) -> NDArray[Any]:
    """One side of a transform as an array, the batch first, with its strides as they are."""
    kind = f"c{2 * size_of(dtype)}" if side.is_complex else f"f{size_of(dtype)}"
    lengths, steps = zip(*side.axes, strict=True)
    memory = (ctypes.c_byte * side.span_bytes).from_address(address)
    strides = [step * side.element_bytes for step in steps]
    return np.ndarray(lengths, kind, memoryview(memory), strides=strides)


class HostMemory:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._blocks: dict[int, NDArray[np.uint8]] = {}

    def free_bytes(self) -> int:
        return self._limit_bytes - sum(block.nbytes for block in self._blocks.values())

    def allocate(self, size: int) -> int:
        # Written now, so that no launch waits for its pages.
        block = np.full(size + _CACHE_LINE, POISON, np.uint8)
        address: int = block.ctypes.data + -block.ctypes.data % _CACHE_LINE
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        del self._blocks[address]

    def fill(self, address: int, byte: int, size: int) -> None:
        ctypes.memset(address, byte, size)

    def copy(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    def upload(self, to: int, host: int, size: int) -> None:
        self.copy(to, host, size)

    def download(self, host: int, source: int, size: int) -> None:
        self.copy(host, source, size)

    def synchronize(self) -> None:
        """Every call has finished by the time that it returns."""


# MERGED: Memory that is handed out in turn, so that a launch never finds its operands in a cache.

_ALIGNMENT = 256


class RotatingPool:
    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self._cursor = 0

    def take(self, size: int, count: int) -> list[int]:
        """The addresses of the next `count` tensors of `size` bytes."""
        size, lowest = self._stretch(size)
        start, addresses = max(self._cursor, lowest), []
        for _ in range(count):
            if start + size > self.size:
                start = lowest
            addresses.append(self.address + start)
            start += size
        self._cursor = start
        return addresses

    def turns(self, size: int) -> int:
        """How many tensors of `size` bytes can be taken in a row with no two overlapping."""
        size, lowest = self._stretch(size)
        return max(1, (self.size - lowest) // size - 1)

    def _stretch(self, size: int) -> tuple[int, int]:
        """The aligned size, and the lowest offset to hand out."""
        size += -size % _ALIGNMENT
        # Outputs are checked on the start of the pool, which is therefore often in the cache.
        return size, size if 3 * size <= self.size else 0


class RawMemory(Protocol):
    """Bytes on a device. All work is done in the order of the calls."""

    def free_bytes(self) -> int: ...
    def allocate(self, size: int) -> int: ...
    def free(self, address: int) -> None: ...
    def fill(self, address: int, byte: int, size: int) -> None: ...
    def copy(self, to: int, source: int, size: int) -> None: ...
    def upload(self, to: int, host: int, size: int) -> None: ...
    def download(self, host: int, source: int, size: int) -> None: ...
    def synchronize(self) -> None: ...


class DeviceMemory:
    def __init__(self, raw: RawMemory, pool_bytes: int) -> None:
        self._raw, self._pool_bytes = raw, pool_bytes
        self._held: dict[str, RotatingPool] = {}

    def reserve(self, tensors: Sequence[Tensor], extra_bytes: int) -> None:
        """Make room for a problem, or refuse it before anything is allocated."""
        size = extra_bytes + sum(max(tensor.size, self._pool_bytes) for tensor in tensors)
        free = self._raw.free_bytes()
        require_memory(size, free + sum(pool.size for pool in self._held.values()))
        if free < 2 * size:  # a workspace may be as large again
            for name in list(self._held):
                self._release(name)

    def buffer(self, name: str, size: int) -> int:
        return self._at_least(name, max(size, 256)).address

    def table(self, name: str, values: NDArray[Any]) -> int:
        """A buffer that holds `values`."""
        values = np.ascontiguousarray(values)
        address = self.buffer(name, values.nbytes)
        self._raw.upload(address, values.ctypes.data, values.nbytes)
        return address

    def pool(self, tensor: Tensor) -> RotatingPool:
        """The pool that a tensor rotates through. An input's is full of its random pattern."""
        name = (
            tensor.name if tensor.access is Access.WRITTEN else f"{tensor.name} {tensor.encoding}"
        )
        return self._filled(name, tensor, max(tensor.size, self._pool_bytes))

    def apart(self, tensor: Tensor) -> int:
        """A place for a tensor outside the pools, so that using it disturbs no problem's."""
        return self._filled(f"{tensor.name} apart", tensor, tensor.size).address

    def _filled(self, name: str, tensor: Tensor, size: int) -> RotatingPool:
        before = self._held.get(name)
        pool = self._at_least(name, size)
        if pool is not before and tensor.access is not Access.WRITTEN:
            self.refill(tensor, pool.address, pool.size)
        return pool

    def refill(self, tensor: Tensor, address: int, size: int) -> None:
        """Repeat the tensor's pattern over `size` bytes."""
        name = f"pattern of {tensor.name} {tensor.encoding}"
        seed = self._held[name].address if name in self._held else self.table(name, tensor.pattern)
        filled = min(tensor.pattern.nbytes, size)
        self._raw.copy(address, seed, filled)
        while filled < size:
            self._raw.copy(address + filled, address, min(filled, size - filled))
            filled *= 2

    def poison(self, address: int, size: int) -> None:
        if size:
            self._raw.fill(address, POISON, size)

    def read(self, address: int, count: int, encoding: str) -> Floats:
        raw = np.empty(count * size_of(encoding), np.uint8)
        self._raw.download(raw.ctypes.data, address, raw.nbytes)
        return decode(raw, encoding)

    def _at_least(self, name: str, size: int) -> RotatingPool:
        if name in self._held and self._held[name].size < size:
            self._release(name)
        if name not in self._held:
            require_memory(size, self._raw.free_bytes())
            self._held[name] = RotatingPool(self._raw.allocate(size), size)
        return self._held[name]

    def _release(self, name: str) -> None:
        self._raw.synchronize()
        self._raw.free(self._held.pop(name).address)
