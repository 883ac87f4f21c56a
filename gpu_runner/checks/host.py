"""Checks outputs in host memory, with NumPy."""

import numpy as np

from tilewright.gpu_runner.checks import OutputCheck
from tilewright.gpu_runner.kernel import Addresses, Pending, finished
from tilewright.gpu_runner.operands.encodings import size_of
from tilewright.gpu_runner.operands.memory import DeviceMemory, fft_view
from tilewright.gpu_runner.references import Reference
from tilewright.gpu_runner.references.fft import TransformReference
from tilewright.gpu_runner.references.products import ProductReference


def check_bytes(reference: Reference) -> int:
    """Estimate a check's peak memory: offsets and float64 values of every operand."""
    if isinstance(reference, TransformReference):
        return 32 * max(tensor.size // size_of(tensor.encoding) for tensor in reference.tensors)
    shapes = (product.shape for product in reference.products)
    return 32 * sum(batch * (m * k + k * n + m * n) for m, n, k, batch in shapes)


def host_check(reference: Reference, addresses: Addresses, memory: DeviceMemory) -> OutputCheck:
    if isinstance(reference, TransformReference):
        return _TransformCheck(reference, addresses)
    return _ProductCheck(reference, addresses, memory)


class _ProductCheck:
    def __init__(
        self, reference: ProductReference, addresses: Addresses, memory: DeviceMemory
    ) -> None:
        self._reference, self._addresses, self._memory = reference, addresses, memory
        self._expected = reference.to_array()
        self._largest = float(np.abs(self._expected).max())

    def write_inputs(self) -> None:
        """Do nothing: the random operands are the input."""

    def compare(self) -> Pending[float]:
        c = self._reference.c
        found = self._memory.read(self._addresses[c.name], c.elements, c.encoding)
        worst = float(np.abs(found - self._expected).max())
        return finished(self._reference.relative(worst, self._largest))


class _TransformCheck:
    def __init__(self, reference: TransformReference, addresses: Addresses) -> None:
        self._given, self._expected = reference.pair()
        source, result = reference.source, reference.result
        self._input = fft_view(addresses[source.name], self._given.side, source.encoding)
        self._output = fft_view(addresses[result.name], self._expected.side, result.encoding)

    def write_inputs(self) -> None:
        self._input[...] = self._given.to_array()

    def compare(self) -> Pending[float]:
        expected = self._expected.to_array()
        return finished(float(np.abs(self._output - expected).max() / np.abs(expected).max()))
