"""Turns what a program printed into an outcome. Exit status 0 alone proves nothing."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.core.instances import Instance
from tilewright.core.status import Status
from tilewright.formats.tool_output import Reading, ck_tile, ckprofiler, rocfft_bench
from tilewright.gpu_runner.programs.generic import GENERIC
from tilewright.gpu_runner.supervision.processes import how_it_ended
from tilewright.gpu_runner.timing import Outcome

TOOLS: Mapping[str, Callable[[Iterable[str]], Iterator[Reading]]] = {
    "ck_tile": ck_tile.parse,
    "ckprofiler": ckprofiler.parse,
    "rocfft_bench": rocfft_bench.parse,
}
USUAL_FAILURES = {
    Status.WRONG: r"(?i:(verification|validation|check) failed|incorrect result)|\bFAILED\b",
    Status.SKIPPED: r"\bSKIPPED\b",
    Status.CRASHED: r"Benchmark failed",
}

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Printout:
    """A finished program's exit code, and its stdout and stderr in the order of their writing."""

    code: int
    lines: Sequence[str]

    @classmethod
    def of(cls, code: int, printed: bytes) -> "Printout":
        return cls(code, _COLOURS.sub("", printed.decode("utf-8-sig", "replace")).splitlines())

    def explaining(self, cause: str) -> str:
        """`cause`, then the line that is likeliest to say why."""
        said = [line.strip() for line in self.lines if line.strip()]
        errors = [line for line in said if re.search(r"(?i)\berror\b", line)]
        return ": ".join([cause, *(line[:300] for line in errors[:1] or said[-1:])])


@dataclass(frozen=True)
class Format:
    kind: str  # one of GENERIC or TOOLS
    time: str  # the key of the time, or a pattern with the time as its group
    unit: str
    failures: Mapping[Status, re.Pattern[str]]
    method: str | None

    def outcome(self, printout: Printout, instance: Instance) -> Outcome:
        readings = [*self._complaints(printout), *self._readings(printout)]
        ours = [each for each in readings if not each.passed_over and _is_of(each, instance)]
        failed = [each for each in ours if each.fault or each.status is not Status.OK]
        timed = [each for each in ours if each not in failed]
        # ckProfiler times many kernels, and exits with 1 if any of them is wrong.
        is_contest = self.kind == "ckprofiler" and not any(self._complaints(printout))
        excused = is_contest and printout.code == 1 and any(map(_is_wrong, readings))
        if printout.code < 0 or (printout.code and not failed and not excused):
            return _crash(
                printout.explaining(f"the program ended with {how_it_ended(printout.code)}")
            )
        if failed and not (is_contest and timed and (excused or not printout.code)):
            worst = min(
                failed, key=lambda each: (not _is_wrong(each), each.status == "unsupported")
            )
            if worst.status is not Status.OK:
                return Outcome.failure(worst.status, (worst.error or worst.text)[:300])
            return _crash(f"its output cannot be read: {worst.fault}")
        if timed:
            best = min(timed, key=lambda each: each.time_us or 0) if is_contest else timed[-1]
            return self._timing(best, instance)
        if any(not each.passed_over for each in readings):
            return Outcome.failure(Status.UNSUPPORTED, "the program has no kernel of this config")
        return _crash(printout.explaining("the program printed no time"))

    def _timing(self, reading: Reading, instance: Instance) -> Outcome:
        if other := reading.problem:
            # ckProfiler swaps m and n where it sees fit, and does not always state the dtype.
            is_same = other.shape == instance.problem.shape
            if not (is_same and (self.kind == "ckprofiler" or other == instance.problem)):
                return Outcome.failure(Status.UNSUPPORTED, f"the program timed {other.key} instead")
        samples = tuple(reading.samples_us or [reading.time_us or 0.0])
        if not all(0 < sample < math.inf for sample in samples):
            return _crash(f"the program printed no positive time: {reading.text.strip()[:300]}")
        return Outcome(Status.OK, None, samples, reading.rel_error, method=self.method)

    def _complaints(self, printout: Printout) -> Iterator[Reading]:
        for status, pattern in self.failures.items():
            for line in filter(pattern.search, printout.lines):
                yield Reading(0, line, status=status, error=line.strip())

    def _readings(self, printout: Printout) -> Iterator[Reading]:
        if self.kind in TOOLS:
            return TOOLS[self.kind](printout.lines)
        return GENERIC[self.kind]("\n".join(printout.lines), self.time, self.unit)


def _crash(reason: str) -> Outcome:
    return Outcome.failure(Status.CRASHED, reason)


def _is_wrong(reading: Reading) -> bool:
    return reading.status is Status.WRONG


def _is_of(reading: Reading, instance: Instance) -> bool:
    """Whether the axes that the program printed, if any, agree with the config."""
    return all(reading.axes.get(name, value) == value for name, value in instance.config.items)
