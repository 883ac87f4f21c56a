"""Checks and times a problem's instances on a back end, with operands that rotate through pools."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.kernel import (
    Addresses,
    CannotRun,
    Kernel,
    Pending,
    require_close,
)
from tilewright.gpu_runner.operands.tensors import Access
from tilewright.gpu_runner.timing import TimingUpdate, Trial, time_trials


class ProblemHarness:
    """Holds a problem's operands and reference on a device, and checks and times kernels on them.

    It is valid until the next harness is created, which reuses its memory.
    """

    def __init__(self, backend: Backend, problem: Problem) -> None:
        self._backend, self._memory = backend, backend.memory
        reference = backend.reference(problem)
        self.tolerance = reference.tolerance
        self._memory.reserve(reference.tensors, backend.check_bytes(reference))
        self._pools = {tensor: self._memory.pool(tensor) for tensor in reference.tensors}
        self._tables = {name: self._memory.table(name, t) for name, t in reference.tables.items()}
        # The reference holds for the operands at the start of their pools.
        self._check_addresses = {tensor.name: pool.address for tensor, pool in self._pools.items()}
        self._check = backend.check(reference, self._check_addresses)
        self._clobbered = [tensor for tensor in self._pools if tensor.access is Access.CLOBBERED]
        self._last_launches: Sequence[Addresses] = []

    def trial(self, kernel: Kernel) -> Trial:
        check, sample = partial(self._check_closeness, kernel), partial(self.sample, kernel)
        return Trial(check, sample, kernel.occupancy, kernel.programs)

    def _check_closeness(self, kernel: Kernel) -> Pending[tuple[float, float]]:
        time_us, error = self.check(kernel)
        return lambda: (time_us(), require_close(error(), self.tolerance))

    def check(self, kernel: Kernel) -> tuple[Pending[float], Pending[float]]:
        """Queue one launch into a poisoned output, for its microseconds and its relative error."""
        addresses = self._check_addresses | self._fixed_addresses(kernel)
        operands = partial(self._checked_operands, addresses, kernel.workspace_bytes)
        time_us = self._backend.queue_sample(kernel, operands)
        error = self._check.compare()
        self._restore_inputs()
        return time_us, error

    def sample(self, kernel: Kernel, launches: int) -> Pending[float]:
        """Queue up to `launches` launches on uncached operands, for their mean microseconds."""
        # No launch may read an input that an earlier one overwrote: repeated FFTs overflow.
        launches = min([launches, *(self._pools[t].capacity(t.size) for t in self._clobbered)])
        operands = partial(self._rotated_operands, self._fixed_addresses(kernel), launches)
        time_us = self._backend.queue_sample(kernel, operands)
        self._restore_inputs()
        return time_us

    def _checked_operands(self, addresses: Addresses, workspace_bytes: int) -> Sequence[Addresses]:
        for tensor in self._pools:
            if tensor.access is Access.WRITTEN:
                self._memory.poison(addresses[tensor.name], tensor.size)
        self._memory.poison(addresses["workspace"], workspace_bytes)
        self._check.write_inputs()
        self._last_launches = [addresses]
        return self._last_launches

    def _rotated_operands(self, fixed: dict[str, int], launches: int) -> Sequence[Addresses]:
        self._restore_inputs()
        self._last_launches = operands = [fixed.copy() for _ in range(launches)]
        for tensor, pool in self._pools.items():
            name = tensor.name
            for addresses, address in zip(operands, pool.take(tensor.size, launches), strict=True):
                addresses[name] = address
        return operands

    def _fixed_addresses(self, kernel: Kernel) -> dict[str, int]:
        workspace = self._memory.buffer("workspace", kernel.workspace_bytes)
        return self._tables | {"workspace": workspace}

    def _restore_inputs(self) -> None:
        """Refill overwritten inputs. Doing so just before a launch would leave them cached."""
        for tensor in self._clobbered:
            for addresses in self._last_launches:
                self._memory.refill(tensor, addresses[tensor.name], tensor.size)
        self._last_launches = []


def time_problem(backend: Backend, instances: Sequence[Instance]) -> Iterator[TimingUpdate]:
    """Check and time instances of one problem on a back end."""
    harness = cache(lambda: ProblemHarness(backend, instances[0].problem))

    def set_up(position: int) -> None:
        if reason := backend.why_unsupported(instances[position]):
            raise CannotRun(reason)
        harness()

    def prepare(position: int) -> Trial:
        return harness().trial(backend.prepare(instances[position]))

    families = [instance.family for instance in instances]
    yield from time_trials(families, prepare, set_up, backend.monitor, depth=backend.queue_depth)
