"""Device memory, allocated once and reused from problem to problem."""

import numpy as np
from numpy.typing import NDArray

from gpu_runner.backends.base import require_memory
from gpu_runner.drivers.base import Driver
from gpu_runner.operands import OUTPUT, Pool, pattern

# Four times the largest last-level cache, an MI300X's 256 MB. Drivers do not report that cache.
_POOL_BYTES = 1 << 30


class Memory:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._pool_bytes = min(_POOL_BYTES, driver.gpu.memory_bytes // 16)
        self._held: dict[str, Pool] = {}

    def reserve(self, size: int) -> None:
        """Make room for a problem of `size` bytes, or refuse it before anything is allocated."""
        size += 3 * self._pool_bytes  # a small tensor still takes a whole pool
        if self._driver.free_bytes() < size:
            for name in list(self._held):
                self._release(name)
        require_memory(size, self._driver.free_bytes())

    def buffer(self, name: str, size: int) -> int:
        return self._at_least(name, max(size, 256)).address

    def pool(self, tensor: str, size: int, dtype: str) -> Pool:
        """The pool that a tensor rotates through. An input's is full of its random pattern."""
        name = tensor if tensor == OUTPUT else f"{tensor} {dtype}"
        before = self._held.get(name)
        pool = self._at_least(name, max(size, self._pool_bytes))
        if pool is not before and tensor != OUTPUT:
            source = pattern(tensor, dtype)
            filled = min(source.nbytes, pool.size)
            self._driver.upload(pool.address, source.ctypes.data, filled)
            while filled < pool.size:
                self._driver.copy(
                    pool.address + filled, pool.address, min(filled, pool.size - filled)
                )
                filled *= 2
        return pool

    def read_fp32(self, address: int, count: int) -> NDArray[np.float32]:
        values = np.empty(count, np.float32)
        self._driver.download(values.ctypes.data, address, values.nbytes)
        return values

    def _at_least(self, name: str, size: int) -> Pool:
        if name in self._held and self._held[name].size < size:
            self._release(name)
        if name not in self._held:
            self._held[name] = Pool(self._driver.allocate(size), size)
        return self._held[name]

    def _release(self, name: str) -> None:
        self._driver.synchronize()
        self._driver.free(self._held.pop(name).address)
