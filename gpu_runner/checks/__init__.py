"""Compares an output with its reference where the output lies: on the host, or on a GPU."""

from typing import Protocol


class OutputCheck(Protocol):
    def write_inputs(self) -> None:
        """Write any input that the random operands do not already supply."""

    def error(self) -> float:
        """The worst error, as a share of the largest value. Not finite if an output is not."""
