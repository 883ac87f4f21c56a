"""Checks outputs on a GPU. Every element is compared there, and only the maxima are read back."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.gpu_runner.checks import OutputCheck
from tilewright.gpu_runner.kernel import Addresses, Kernel, Pending
from tilewright.gpu_runner.kernels.launches import BuildSpec, Launch
from tilewright.gpu_runner.kernels.triton import check_products, check_transforms
from tilewright.gpu_runner.operands.memory import DeviceMemory
from tilewright.gpu_runner.references import Reference
from tilewright.gpu_runner.references.fft import Separable, TransformReference
from tilewright.gpu_runner.references.products import ProductReference

Prepare = Callable[[Sequence[Launch]], Kernel]

# The host recomputes the last expected element, which has the largest offsets, and random others.
_SPOT_CHECKS = 2
_SPOT_CHECK_TERMS = 1 << 13  # of the random ones together, or the device would wait for the host


def check_bytes(reference: Reference) -> int:
    """Return the memory needed for the expected output and its lookup tables."""
    if isinstance(reference, TransformReference):
        return 0
    lookups = sum(product.shape.n + product.shape.k for product in reference.products)
    return 4 * reference.c.elements + 16 * lookups


def check_builds(reference: Reference) -> list[BuildSpec]:
    if isinstance(reference, TransformReference):
        return check_transforms.builds(reference.source.encoding)
    return check_products.builds(reference)


def device_check(
    reference: Reference, addresses: Addresses, memory: DeviceMemory, prepare: Prepare
) -> OutputCheck:
    if isinstance(reference, TransformReference):
        return _TransformCheck(reference, addresses, memory, prepare)
    return _ProductCheck(reference, addresses, memory, prepare)


def _queue_comparison(
    compare: Kernel,
    groups: int,
    addresses: Addresses,
    memory: DeviceMemory,
    relative: Callable[[float, float], float],
) -> Pending[float]:
    """Queue a comparison. Its result is `relative(worst error, largest expected value)`."""
    maxima = memory.queue_result(lambda to: compare.launch({**addresses, "maxima": to}), 2 * groups)

    def error() -> float:
        pairs = maxima()
        return relative(float(pairs[::2].max()), float(pairs[1::2].max()))

    return error


class _ProductCheck:
    def __init__(
        self,
        reference: ProductReference,
        addresses: Addresses,
        memory: DeviceMemory,
        prepare: Prepare,
    ) -> None:
        self._reference, self._memory = reference, memory
        launches, lookups = check_products.reference_launches(reference)
        self._addresses = {
            **addresses,
            "expected": memory.buffer("expected", 4 * reference.c.elements),
            "lookups": memory.table("lookups", lookups),
        }
        prepare(launches).launch(self._addresses)
        self._verify_expected()
        comparison = check_products.compare_launch(reference.c)
        self._compare, self._groups = prepare([comparison]), comparison.groups

    def _verify_expected(self) -> None:
        """Recompute a few of the device's expected values on the host, to check the check."""
        count = self._reference.c.elements
        spots = min(_SPOT_CHECKS, _SPOT_CHECK_TERMS // self._reference.depth)
        others = np.random.default_rng(count).integers(count, size=spots)
        # Compute them all before the first read, which waits for the device.
        answers = {i: self._reference.element(i) for i in {count - 1, *others.tolist()}}
        for index, expected in answers.items():
            found = float(self._memory.read(self._addresses["expected"] + 4 * index, 1, "fp32")[0])
            if not self._reference.relative(abs(found - expected), abs(expected)) <= 1e-5:
                raise ArithmeticError(
                    f"the device's reference gives {found}, the host's {expected}"
                )

    def write_inputs(self) -> None:
        """Do nothing: the random operands are the input."""

    def compare(self) -> Pending[float]:
        return _queue_comparison(
            self._compare, self._groups, self._addresses, self._memory, self._reference.relative
        )


class _TransformCheck:
    def __init__(
        self,
        reference: TransformReference,
        addresses: Addresses,
        memory: DeviceMemory,
        prepare: Prepare,
    ) -> None:
        self._memory, dtype = memory, reference.source.encoding
        given, expected = reference.pair()
        self._input = self._upload("input", given, addresses[reference.source.name])
        self._output = self._upload("output", expected, addresses[reference.result.name])
        self._write = prepare([check_transforms.write_launch(given.side, dtype)])
        comparison = check_transforms.compare_launch(expected.side, dtype)
        self._compare, self._groups = prepare([comparison]), comparison.groups

    def write_inputs(self) -> None:
        self._write.launch(self._input)

    def compare(self) -> Pending[float]:
        return _queue_comparison(
            self._compare, self._groups, self._output, self._memory, operator.truediv
        )

    def _upload(self, side: str, tensor: Separable, data: int) -> Addresses:
        tables = check_transforms.tables(tensor).items()
        uploaded = {name: self._memory.table(f"{side} {name}", table) for name, table in tables}
        return {"data": data, **uploaded}
