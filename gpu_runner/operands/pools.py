"""Memory that is handed out in turn, so that a launch never finds its operands in a cache."""

_ALIGNMENT = 256


class Pool:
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
