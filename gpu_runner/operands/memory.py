"""A device's memory, allocated once and reused from problem to problem."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewright.gpu_runner.kernel import require_memory
from tilewright.gpu_runner.operands.encodings import Floats, decode, size_of
from tilewright.gpu_runner.operands.pools import Pool
from tilewright.gpu_runner.operands.tensors import POISON, Tensor, Use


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


class Memory:
    def __init__(self, raw: RawMemory, pool_bytes: int) -> None:
        self._raw, self._pool_bytes = raw, pool_bytes
        self._held: dict[str, Pool] = {}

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

    def pool(self, tensor: Tensor) -> Pool:
        """The pool that a tensor rotates through. An input's is full of its random pattern."""
        name = tensor.name if tensor.use is Use.WRITTEN else f"{tensor.name} {tensor.encoding}"
        return self._filled(name, tensor, max(tensor.size, self._pool_bytes))

    def apart(self, tensor: Tensor) -> int:
        """A place for a tensor outside the pools, so that using it disturbs no problem's."""
        return self._filled(f"{tensor.name} apart", tensor, tensor.size).address

    def _filled(self, name: str, tensor: Tensor, size: int) -> Pool:
        before = self._held.get(name)
        pool = self._at_least(name, size)
        if pool is not before and tensor.use is not Use.WRITTEN:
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

    def _at_least(self, name: str, size: int) -> Pool:
        if name in self._held and self._held[name].size < size:
            self._release(name)
        if name not in self._held:
            require_memory(size, self._raw.free_bytes())
            self._held[name] = Pool(self._raw.allocate(size), size)
        return self._held[name]

    def _release(self, name: str) -> None:
        self._raw.synchronize()
        self._raw.free(self._held.pop(name).address)
