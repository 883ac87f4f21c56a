"""Compares a kernel's output with its reference, on the host or on the GPU that holds it."""

from typing import Protocol


class OutputCheck(Protocol):
    def write_inputs(self) -> None:
        """Write the inputs, if the check needs others than the random operands."""

    def error(self) -> float:
        """Return the worst error relative to the largest value. Not finite if any output is not."""
