"""The host's memory, behind the same calls as a GPU's."""

import ctypes
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.fft import Side
from tilewright.gpu_runner.operands.encodings import size_of
from tilewright.gpu_runner.operands.tensors import POISON

_CACHE_LINE = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def installed_bytes() -> int:
    """The machine's memory, or the container's share of it."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(installed, int(limit)) if limit.isdigit() else installed


def view(address: int, side: Side, dtype: str) -> NDArray[Any]:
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
