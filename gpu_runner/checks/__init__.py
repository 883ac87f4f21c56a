"""Compares a kernel's output with its reference, on the host or on the GPU that holds it."""

from typing import Protocol

from tilewright.gpu_runner.kernel import Pending


class OutputCheck(Protocol):
    def write_inputs(self) -> None:
        """Write the inputs, if the check needs others than the random operands."""

    def compare(self) -> Pending[float]:
        """Queue the comparison, whose result is the worst error relative to the largest value.

        That is not finite if any output is not.
        """
