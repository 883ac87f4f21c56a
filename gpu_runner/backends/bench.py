"""One problem's operands and reference, on any back end's device."""

from collections.abc import Sequence

from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.kernel import Addresses, Kernel
from tilewright.gpu_runner.operands.tensors import Use


class Bench:
    """It lasts until the next one is made, which reuses its memory."""

    def __init__(self, backend: Backend, problem: Problem) -> None:
        self._backend, self._memory = backend, backend.memory
        reference = backend.reference(problem)
        self.tolerance = reference.tolerance
        self._memory.reserve(reference.tensors, backend.check_bytes(reference))
        self._pools = {tensor: self._memory.pool(tensor) for tensor in reference.tensors}
        self._tables = {name: self._memory.table(name, t) for name, t in reference.tables.items()}
        # A reference describes the operands at the start of their pools.
        self._checked = {tensor.name: pool.address for tensor, pool in self._pools.items()}
        self._check = backend.check(reference, self._checked)
        self._spoiled = [tensor for tensor in self._pools if tensor.use is Use.SPOILED]
        self._used: list[dict[str, int]] = []

    def check(self, kernel: Kernel) -> tuple[float, float]:
        """Launch once into a poisoned output. Returns the microseconds and the relative error."""
        addresses = self._checked | self._fixed(kernel)

        def draw() -> Sequence[Addresses]:
            for tensor in self._pools:
                if tensor.use is Use.WRITTEN:
                    self._memory.poison(addresses[tensor.name], tensor.size)
            self._memory.poison(addresses["workspace"], kernel.workspace_bytes)
            self._check.arrange()
            self._used = [addresses]
            return self._used

        time_us = self._backend.time(kernel, draw)
        error = self._check.error()
        self._restore()
        return time_us, error

    def time(self, kernel: Kernel, launches: int) -> float:
        """The mean microseconds of up to `launches` launches, on operands that no cache holds."""
        fixed = self._fixed(kernel)
        # No launch may read what an earlier one spoiled: repeated transforms grow without bound.
        launches = min([launches, *(self._pools[t].turns(t.size) for t in self._spoiled)])

        def draw() -> Sequence[Addresses]:
            self._restore()
            self._used = [dict(fixed) for _ in range(launches)]
            for tensor, pool in self._pools.items():
                places = pool.take(tensor.size, launches)
                for addresses, address in zip(self._used, places, strict=True):
                    addresses[tensor.name] = address
            return self._used

        time_us = self._backend.time(kernel, draw)
        self._restore()
        return time_us

    def _fixed(self, kernel: Kernel) -> dict[str, int]:
        workspace = self._memory.buffer("workspace", kernel.workspace_bytes)
        return self._tables | {"workspace": workspace}

    def _restore(self) -> None:
        """Refill spoiled inputs after their use. Before it, that would leave them in the cache."""
        for addresses in self._used:
            for tensor in self._spoiled:
                self._memory.refill(tensor, addresses[tensor.name], tensor.size)
        self._used = []
