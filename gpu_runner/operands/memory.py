"""Manages operand memory on a device, which is allocated once and reused for every problem."""

import ctypes
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.fft import FftOperand
from tilewright.gpu_runner.kernel import Pending, finished, require_memory
from tilewright.gpu_runner.operands.encodings import Floats, decode, size_of
from tilewright.gpu_runner.operands.tensors import POISON, Access, Tensor

_CACHE_LINE = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALIGNMENT = 256
_RESULT_BYTES = 8 << 10


class RotatingPool:
    """Hands out successive parts of one allocation, so that operands are never in a cache."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self._cursor = 0

    def take(self, size: int, count: int) -> list[int]:
        """Return the addresses of the next `count` tensors of `size` bytes."""
        size, lowest = self._slot_layout(size)
        addresses: list[int] = []
        while left := count - len(addresses):
            start = self._cursor if lowest <= self._cursor <= self.size - size else lowest
            self._cursor = start + size * max(1, min(left, (self.size - start) // size))
            addresses += range(self.address + start, self.address + self._cursor, size)
        return addresses

    def capacity(self, size: int) -> int:
        """Return how many tensors of `size` bytes can be taken in a row without overlap."""
        size, lowest = self._slot_layout(size)
        return max(1, (self.size - lowest) // size - 1)

    def _slot_layout(self, size: int) -> tuple[int, int]:
        """Return the aligned size, and the lowest offset to hand out."""
        size = max(size + -size % _ALIGNMENT, _ALIGNMENT)
        # Checks use the start of the pool, so it is often cached, and is skipped if there is room.
        return size, size if 3 * size <= self.size else 0


class RawMemory(Protocol):
    """Allocates and copies bytes on a device. Work runs in the order of the calls."""

    def free_bytes(self) -> int: ...
    def allocate(self, size: int) -> int: ...
    def free(self, address: int) -> None: ...
    def fill(self, address: int, byte: int, size: int) -> None: ...
    def copy(self, to: int, source: int, size: int) -> None: ...
    def upload(self, to: int, host: int, size: int) -> None: ...
    def download(self, host: int, source: int, size: int) -> None: ...
    def synchronize(self) -> None: ...
    def allocate_shared(self, size: int) -> int:
        """Allocate host memory that a running kernel reads and writes, at the same address."""

    def fence(self) -> Pending[None]:
        """Queue a point at which the host sees all that the work so far wrote to shared memory."""


class DeviceMemory:
    """Named buffers and pools on a device, which grow when a problem needs more."""

    def __init__(self, raw: RawMemory, pool_bytes: int) -> None:
        self._raw, self._pool_bytes = raw, pool_bytes
        self._pools: dict[str, RotatingPool] = {}
        self._idle_results: list[int] = []  # addresses in shared memory

    def reserve(self, tensors: Sequence[Tensor], extra_bytes: int) -> None:
        """Make room for a problem, or raise `Skipped` before anything is allocated."""
        size = extra_bytes + sum(max(tensor.size, self._pool_bytes) for tensor in tensors)
        free = self._raw.free_bytes()
        require_memory(size, free + sum(pool.size for pool in self._pools.values()))
        if free < 2 * size:  # a workspace may be as large again
            for name in list(self._pools):
                self._release(name)

    def buffer(self, name: str, size: int) -> int:
        return self._allocate(name, max(size, 256)).address

    def table(self, name: str, values: NDArray[Any]) -> int:
        """Upload `values` to a named buffer, and return its address."""
        values = np.ascontiguousarray(values)
        address = self.buffer(name, values.nbytes)
        self._raw.upload(address, values.ctypes.data, values.nbytes)
        return address

    def pool(self, tensor: Tensor) -> RotatingPool:
        """Return the pool that a tensor rotates through. An input's holds its random pattern."""
        name = tensor.name if tensor.access is Access.WRITTEN else tensor.pattern_name
        return self._allocate_filled(name, tensor, max(tensor.size, self._pool_bytes))

    def dedicated_buffer(self, tensor: Tensor) -> int:
        """Return an address for a tensor outside the pools, which no problem's operands share."""
        return self._allocate_filled(f"{tensor.name} apart", tensor, tensor.size).address

    def _allocate_filled(self, name: str, tensor: Tensor, size: int) -> RotatingPool:
        before = self._pools.get(name)
        pool = self._allocate(name, size)
        if pool is not before and tensor.access is not Access.WRITTEN:
            self.refill(tensor, pool.address, pool.size)
        return pool

    def refill(self, tensor: Tensor, address: int, size: int) -> None:
        """Repeat the tensor's pattern over `size` bytes."""
        name = f"pattern of {tensor.pattern_name}"
        seed = (
            self._pools[name].address if name in self._pools else self.table(name, tensor.pattern)
        )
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

    def queue_result(self, write: Callable[[int], None], count: int) -> Pending[Floats]:
        """Have `write(address)` queue a kernel that writes `count` fp32 for the host.

        Unlike `read`, taking the result does not wait for the work that is queued after this.
        """
        assert 4 * count <= _RESULT_BYTES
        idle = self._idle_results
        address = idle.pop() if idle else self._raw.allocate_shared(_RESULT_BYTES)
        ctypes.memset(address, POISON, 4 * count)  # or an earlier result could pass for this one
        write(address)
        wait = self._raw.fence()

        def result() -> Floats:
            wait()
            idle.append(address)
            return np.frombuffer(ctypes.string_at(address, 4 * count), np.float32)

        return result

    def synchronize(self) -> None:
        self._raw.synchronize()

    def _allocate(self, name: str, size: int) -> RotatingPool:
        if name in self._pools and self._pools[name].size < size:
            self._release(name)
        if name not in self._pools:
            require_memory(size, self._raw.free_bytes())
            self._pools[name] = RotatingPool(self._raw.allocate(size), size)
        return self._pools[name]

    def _release(self, name: str) -> None:
        self._raw.synchronize()
        self._raw.free(self._pools.pop(name).address)


def installed_bytes() -> int:
    """Return the machine's memory, or the container's limit if that is lower."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(installed, int(limit)) if limit.isdigit() else installed


def fft_view(address: int, operand: FftOperand, dtype: str) -> NDArray[Any]:
    """Return an FFT's input or output in host memory as a strided array, with the batch first."""
    kind = f"c{2 * size_of(dtype)}" if operand.is_complex else f"f{size_of(dtype)}"
    lengths, steps = zip(*operand.axes, strict=True)
    memory = (ctypes.c_byte * operand.span_bytes).from_address(address)
    strides = [step * operand.element_bytes for step in steps]
    return np.ndarray(lengths, kind, memoryview(memory), strides=strides)


class HostMemory:
    """The `RawMemory` of the CPU back end."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._blocks: dict[int, NDArray[np.uint8]] = {}

    def free_bytes(self) -> int:
        return self._limit_bytes - sum(block.nbytes for block in self._blocks.values())

    def allocate(self, size: int) -> int:
        # Touch every page now, so that no launch takes a page fault.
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
        """Do nothing: every call is synchronous."""

    def allocate_shared(self, size: int) -> int:
        return self.allocate(size)

    def fence(self) -> Pending[None]:
        return finished(None)
