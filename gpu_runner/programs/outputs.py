"""Turns what a program printed into an outcome. Exit status 0 alone proves nothing."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.instances import Instance
from tilewright.core.status import Status
from tilewright.formats.tool_output import ToolResult, ck_tile, ckprofiler, rocfft_bench
from tilewright.gpu_runner.processes.child import describe_exit
from tilewright.gpu_runner.timing import Outcome

# MERGED: The two output formats for anyone's program: JSON, and a regular expression.

MICROSECONDS_PER_UNIT = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}


def _read_regex(text: str, pattern: str, unit: str) -> Iterator[ToolResult]:
    return _samples([match[1] for match in re.finditer(pattern, text, re.MULTILINE)], unit)


def _read_json(text: str, key: str, unit: str) -> Iterator[ToolResult]:
    times = []
    for document in _json_objects(text):
        yield from _json_failure(document)
        times += _json_times(document, key)
    yield from _samples(times, unit)


GENERIC_PARSERS = {"json": _read_json, "regex": _read_regex}


def _samples(times: Sequence[object], unit: str) -> Iterator[ToolResult]:
    if times:
        reading = ToolResult(0, ", ".join(map(str, times)))
        try:
            reading.samples_us = [float(str(each)) * MICROSECONDS_PER_UNIT[unit] for each in times]
        except ValueError:
            reading.parse_error = f"{reading.text[:100]} is not a time"
        yield reading


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    """The objects among other text, each on one line or on several."""
    decoder, position = json.JSONDecoder(), 0
    while (position := text.find("{", position)) >= 0:
        try:
            document, position = decoder.raw_decode(text, position)
            yield document
        except (ValueError, RecursionError):
            position += 1


def _json_times(document: Any, key: str) -> list[Any]:
    for part in [key] if key in document else key.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    if document is None:
        return []
    return document if isinstance(document, list) else [document]


def _json_failure(document: Mapping[str, Any]) -> Iterator[ToolResult]:
    status, error = str(document.get("status", "ok")).lower(), document.get("error")
    error = error if isinstance(error, str) else None
    if any(
        document.get(key, True) in (False, "false") for key in ("correct", "passed", "verified")
    ):
        status = Status.WRONG
    if status != Status.OK or error:
        known = (
            Status(status) if status != Status.OK and status in tuple(Status) else Status.CRASHED
        )
        yield ToolResult(0, json.dumps(document), status=known, error=error)


TOOL_PARSERS: Mapping[str, Callable[[Iterable[str]], Iterator[ToolResult]]] = {
    "ck_tile": ck_tile.parse,
    "ckprofiler": ckprofiler.parse,
    "rocfft_bench": rocfft_bench.parse,
}
DEFAULT_FAILURE_PATTERNS = {
    Status.WRONG: r"(?i:(verification|validation|check) failed|incorrect result)|\bFAILED\b",
    Status.SKIPPED: r"\bSKIPPED\b",
    Status.CRASHED: r"Benchmark failed",
}

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class ProgramOutput:
    """A finished program's exit code, and its stdout and stderr in the order of their writing."""

    code: int
    lines: Sequence[str]

    @classmethod
    def of(cls, code: int, printed: bytes) -> "ProgramOutput":
        return cls(code, _COLOURS.sub("", printed.decode("utf-8-sig", "replace")).splitlines())

    def explaining(self, cause: str) -> str:
        """`cause`, then the line that is likeliest to say why."""
        said = [line.strip() for line in self.lines if line.strip()]
        errors = [line for line in said if re.search(r"(?i)\berror\b", line)]
        return ": ".join([cause, *(line[:300] for line in errors[:1] or said[-1:])])


@dataclass(frozen=True)
class OutputFormat:
    kind: str  # one of GENERIC or TOOLS
    time: str  # the key of the time, or a pattern with the time as its group
    unit: str
    failures: Mapping[Status, re.Pattern[str]]
    method: str | None

    def outcome(self, printout: ProgramOutput, instance: Instance) -> Outcome:
        readings = [*self._complaints(printout), *self._readings(printout)]
        ours = [each for each in readings if not each.omitted and _matches_config(each, instance)]
        failed = [each for each in ours if each.parse_error or each.status is not Status.OK]
        timed = [each for each in ours if each not in failed]
        # ckProfiler times many kernels, and exits with 1 if any of them is wrong.
        is_contest = self.kind == "ckprofiler" and not any(self._complaints(printout))
        excused = is_contest and printout.code == 1 and any(map(_is_wrong, readings))
        if printout.code < 0 or (printout.code and not failed and not excused):
            return _crash(
                printout.explaining(f"the program ended with {describe_exit(printout.code)}")
            )
        if failed and not (is_contest and timed and (excused or not printout.code)):
            worst = min(
                failed, key=lambda each: (not _is_wrong(each), each.status == "unsupported")
            )
            if worst.status is not Status.OK:
                return Outcome.failure(worst.status, (worst.error or worst.text)[:300])
            return _crash(f"its output cannot be read: {worst.parse_error}")
        if timed:
            best = min(timed, key=lambda each: each.time_us or 0) if is_contest else timed[-1]
            return self._timing(best, instance)
        if any(not each.omitted for each in readings):
            return Outcome.failure(Status.UNSUPPORTED, "the program has no kernel of this config")
        return _crash(printout.explaining("the program printed no time"))

    def _timing(self, reading: ToolResult, instance: Instance) -> Outcome:
        if other := reading.problem:
            # ckProfiler swaps m and n where it sees fit, and does not always state the dtype.
            is_same = other.shape == instance.problem.shape
            if not (is_same and (self.kind == "ckprofiler" or other == instance.problem)):
                return Outcome.failure(Status.UNSUPPORTED, f"the program timed {other.key} instead")
        samples = tuple(reading.samples_us or [reading.time_us or 0.0])
        if not all(0 < sample < math.inf for sample in samples):
            return _crash(f"the program printed no positive time: {reading.text.strip()[:300]}")
        return Outcome(Status.OK, None, samples, reading.rel_error, method=self.method)

    def _complaints(self, printout: ProgramOutput) -> Iterator[ToolResult]:
        for status, pattern in self.failures.items():
            for line in filter(pattern.search, printout.lines):
                yield ToolResult(0, line, status=status, error=line.strip())

    def _readings(self, printout: ProgramOutput) -> Iterator[ToolResult]:
        if self.kind in TOOL_PARSERS:
            return TOOL_PARSERS[self.kind](printout.lines)
        return GENERIC_PARSERS[self.kind]("\n".join(printout.lines), self.time, self.unit)


def _crash(reason: str) -> Outcome:
    return Outcome.failure(Status.CRASHED, reason)


def _is_wrong(reading: ToolResult) -> bool:
    return reading.status is Status.WRONG


def _matches_config(reading: ToolResult, instance: Instance) -> bool:
    """Whether the axes that the program printed, if any, agree with the config."""
    return all(reading.axes.get(name, value) == value for name, value in instance.config.items)
