"""Turns a program's output into an outcome: a time, or a failure even if it exited with 0."""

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
from tilewright.gpu_runner.programs.commands import ProgramOutput
from tilewright.gpu_runner.timing import Outcome

MICROSECONDS_PER_UNIT = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
GENERIC_FORMATS = ("json", "regex")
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


@dataclass(frozen=True)
class OutputFormat:
    """How to find times and failures in a program's output."""

    kind: str  # one of GENERIC_FORMATS or TOOL_PARSERS
    time: str  # the key of the time, or a pattern with the time as its group
    unit: str
    failures: Mapping[Status, re.Pattern[str]]
    method: str | None

    def outcome(self, output: ProgramOutput, instance: Instance) -> Outcome:
        """Return the outcome of `instance` from the output of one run of the program."""
        results = [*self._failure_lines(output), *self._parse(output)]
        matching = [r for r in results if not r.omitted and _matches_config(r, instance)]
        failed = [r for r in matching if r.parse_error or r.status is not Status.OK]
        timed = [r for r in matching if r not in failed]
        # ckProfiler times many kernels, and exits with 1 if any of them is wrong.
        times_many_kernels = self.kind == "ckprofiler" and not any(self._failure_lines(output))
        is_expected_exit = times_many_kernels and output.code == 1 and any(map(_is_wrong, results))
        if output.code < 0 or (output.code and not failed and not is_expected_exit):
            return _crash(output.explain(f"the program ended with {describe_exit(output.code)}"))
        if failed and not (times_many_kernels and timed and (is_expected_exit or not output.code)):
            worst = min(failed, key=lambda r: (not _is_wrong(r), r.status == "unsupported"))
            if worst.status is not Status.OK:
                return Outcome.failure(worst.status, (worst.error or worst.text)[:300])
            return _crash(f"its output cannot be read: {worst.parse_error}")
        if timed:
            best = min(timed, key=lambda r: r.time_us or 0) if times_many_kernels else timed[-1]
            return self._timed_outcome(best, instance)
        if any(not r.omitted for r in results):
            return Outcome.failure(Status.UNSUPPORTED, "the program has no kernel of this config")
        return _crash(output.explain("the program printed no time"))

    def _timed_outcome(self, result: ToolResult, instance: Instance) -> Outcome:
        if timed_problem := result.problem:
            # ckProfiler swaps m and n where it sees fit, and does not always state the dtype.
            is_same = timed_problem.sizes == instance.problem.sizes
            if not (is_same and (self.kind == "ckprofiler" or timed_problem == instance.problem)):
                return Outcome.failure(
                    Status.UNSUPPORTED, f"the program timed {timed_problem.key} instead"
                )
        samples = tuple(result.samples_us or [result.time_us or 0.0])
        if not all(0 < sample < math.inf for sample in samples):
            return _crash(f"the program printed no positive time: {result.text.strip()[:300]}")
        return Outcome(Status.OK, None, samples, result.rel_error, method=self.method)

    def _failure_lines(self, output: ProgramOutput) -> Iterator[ToolResult]:
        for status, pattern in self.failures.items():
            for line in filter(pattern.search, output.lines):
                yield ToolResult(0, line, status=status, error=line.strip())

    def _parse(self, output: ProgramOutput) -> Iterator[ToolResult]:
        if self.kind in TOOL_PARSERS:
            return TOOL_PARSERS[self.kind](output.lines)
        read = _read_json if self.kind == "json" else _read_regex
        return read("\n".join(output.lines), self.time, self.unit)


def _crash(reason: str) -> Outcome:
    return Outcome.failure(Status.CRASHED, reason)


def _is_wrong(result: ToolResult) -> bool:
    return result.status is Status.WRONG


def _matches_config(result: ToolResult, instance: Instance) -> bool:
    """Return whether the axes that the program printed, if any, agree with the config."""
    return all(result.axes.get(name, value) == value for name, value in instance.config.items)


def _read_regex(text: str, pattern: str, unit: str) -> Iterator[ToolResult]:
    return _samples([match[1] for match in re.finditer(pattern, text, re.MULTILINE)], unit)


def _read_json(text: str, key: str, unit: str) -> Iterator[ToolResult]:
    times = []
    for document in json_objects(text):
        yield from _json_failure(document)
        times += _json_times(document, key)
    yield from _samples(times, unit)


def _samples(times: Sequence[object], unit: str) -> Iterator[ToolResult]:
    if times:
        result = ToolResult(0, ", ".join(map(str, times)))
        try:
            result.samples_us = [float(str(time)) * MICROSECONDS_PER_UNIT[unit] for time in times]
        except ValueError:
            result.parse_error = f"{result.text[:100]} is not a time"
        yield result


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects within other text. Each may span several lines."""
    decoder, position = json.JSONDecoder(), 0
    while (position := text.find("{", position)) >= 0:
        try:
            document, position = decoder.raw_decode(text, position)
            yield document
        except (ValueError, RecursionError):
            position += 1


def _json_times(document: Any, key: str) -> list[Any]:
    """Return the times under `key`, which may be a dotted path."""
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
        failure = (
            Status(status) if status != Status.OK and status in tuple(Status) else Status.CRASHED
        )
        yield ToolResult(0, json.dumps(document), status=failure, error=error)
