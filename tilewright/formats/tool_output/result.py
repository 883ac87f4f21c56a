"""Defines one result as a tool printed it, and parses the values in it."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import AxisValue
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status

MIXABLE_DTYPES = {"fp8", "bf8"}


class OmittedResult(Exception):
    """A valid result of a kind that is not stored. The message names the kind, in the plural."""


@dataclass(slots=True)
class ToolResult:
    """A timing or a failure, unless `parse_error` or `omitted` is set.

    Whatever the tool did not print is None, so a failure can lack even its problem.
    """

    line: int
    text: str  # as it was printed
    problem: Problem | None = None
    family: str | None = None
    kernel: str | None = None
    axes: Mapping[str, AxisValue] = field(default_factory=dict)
    status: Status = Status.OK
    error: str | None = None
    time_us: float | None = None
    samples_us: list[float] | None = None
    stated_tflops: float | None = None
    rel_error: float | None = None
    method: str | None = None
    measured_at: dt.datetime | None = None
    device: str | None = None
    arch: str | None = None
    cu_count: int | None = None
    host: str | None = None
    version: str | None = None
    assumed: tuple[str, ...] = ()  # notices of what had to be filled in
    parse_error: str | None = None
    omitted: str | None = None  # why it is not stored: its kind, in the plural

    def fail(self, status: Status, error: str) -> None:
        self.status, self.error = status, error.strip()

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Record an error of the block in this result, so that the rest of the file is read."""
        try:
            yield
        except OmittedResult as kind:
            self.omitted = str(kind)
        except TilewrightError as error:
            self.parse_error = str(error).rstrip(".")


def parse_float(text: str | None, name: str) -> float:
    """Parse a number, including the `inf` and `-nan` that C++ prints."""
    try:
        return float(text or "")
    except ValueError:
        raise _unreadable_error(text, name) from None


def parse_ms_as_us(milliseconds: str | None) -> float:
    """Convert ms to us, rounded so that 0.0236 gives 23.6 and not 23.599999999999998."""
    return round(parse_float(milliseconds, "the time") * 1e3, 9)


def parse_int(text: str | None, name: str) -> int:
    if match := re.fullmatch(r"\s*(-?[0-9]{1,18})(\.0+)?\s*", text or ""):
        return int(match[1])
    raise _unreadable_error(text, name)


def _unreadable_error(text: str | None, name: str) -> TilewrightError:
    return TilewrightError(f"cannot read {name} {text[:40]!r}" if text else f"{name} is missing")


def input_dtype(a: str, b: str) -> str:
    """Return the dtype of a GEMM whose A and B have these types."""
    try:
        a, b = parse_dtype(a), parse_dtype(b)
    except TilewrightError:
        raise OmittedResult(f"results with {a[:20]} and {b[:20]} inputs") from None
    if a != b and {a, b} != MIXABLE_DTYPES:
        raise OmittedResult(f"results with {a} and {b} inputs")
    return a if a == b else f"{a}_{b}"
