"""Finds the calls in a log or a script, whichever tools wrote it, and counts what is left."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.formats.problems import ReadContext
from tilewright.formats.shapes import aiter, calls
from tilewright.formats.shapes.calls import LoggedCall
from tilewright.formats.text import read_lines

_CallParser = Callable[[str, ReadContext], LoggedCall]

_CALL_PARSERS: dict[str, _CallParser] = {
    calls.ROCBLAS_MARK: calls.read_rocblas_command,
    calls.HIPBLASLT_MARK: calls.read_hipblaslt_command,
    calls.PROFILE_MARK: calls.read_profile_entry,
    calls.MIOPEN_MARK: calls.read_miopen_command,
    aiter.MARK: aiter.read_call,
}
_MARKS = re.compile("|".join(f"({mark})" for mark in _CALL_PARSERS))
_UNIQ_COUNT = re.compile(rf" *([0-9]{{1,9}}) (?:\S*|\[aiter\] )(?:{_MARKS.pattern})")
_YAML_ENTRY = re.compile(r"""\s*- +(\{|["']?\w+["']?:)""")
_YAML_FIELD = re.compile(r"""\s+(["']?\w+["']?:|\})""")
_REASONS_SHOWN = 6


@dataclass
class _OmittedLines:
    counts: Counter[str] = field(default_factory=Counter)
    first_lines: dict[str, int] = field(default_factory=dict)

    def add(self, reason: str, number: int) -> None:
        self.counts[reason] += 1
        self.first_lines.setdefault(reason, number)

    def __str__(self) -> str:
        shown = self.counts.most_common(_REASONS_SHOWN)
        parts = [f"{why} ({n:,}, first on line {self.first_lines[why]})" for why, n in shown]
        total = self.counts.total()
        if others := total - sum(n for _, n in shown):
            parts.append(f"other reasons ({others:,})")
        return f"Passed over {total:,} line{'s' * (total != 1)}: {'; '.join(parts)}."


def has_call(line: str) -> bool:
    return not line.lstrip().startswith("#") and bool(_MARKS.search(line))


def read(path: Path, gaps: ReadContext) -> Iterable[tuple[Problem, float]]:
    passed_over, stand_ins = _OmittedLines(), _OmittedLines()
    counts: Counter[tuple[Problem, bool]] = Counter()
    for number, call, repeats in _parse_calls(path, gaps, passed_over):
        counts[call.problem, call.is_fallback] += call.count * repeats
        if call.is_fallback:
            stand_ins.add("a convolution that is not a weight gradient", number)
    if not counts:
        raise TilewrightError(
            f"{path} has no usable shape. {passed_over} "
            "Give a log of GEMM or convolution calls, or a table with m, n and k."
        )
    # A training log has each layer in three directions, which would count it three times.
    if any(isinstance(problem, ConvBwdWeight) and not stands_in for problem, stands_in in counts):
        counts = Counter({key: count for key, count in counts.items() if not key[1]})
        passed_over.counts += stand_ins.counts
        passed_over.first_lines |= stand_ins.first_lines
    elif stand_ins.counts:
        gaps.note("It has no weight-gradient command, so its other convolutions' shapes are taken.")
    if passed_over.counts:
        gaps.note(str(passed_over))
    return [(problem, count) for (problem, _), count in counts.items()]


def _parse_calls(
    path: Path, gaps: ReadContext, passed_over: _OmittedLines
) -> Iterator[tuple[int, LoggedCall, int]]:
    """Each call, between the number of its line and how often the line says it was made."""

    @lru_cache(maxsize=1 << 14)  # a log repeats a few calls a million times
    def parse(reader: _CallParser, text: str) -> LoggedCall:
        return reader(text, gaps)

    for number, statement in _statements(read_lines(path)):
        if not has_call(statement):
            passed_over.add("a comment" if statement.lstrip()[:1] == "#" else "no call", number)
            continue
        if counted := _UNIQ_COUNT.match(statement):
            gaps.note("The number before a call is taken as its count, as `uniq -c` writes it.")
        for reader, text in _split_calls(statement):
            try:
                yield number, parse(reader, text), int(counted[1]) if counted else 1
            except TilewrightError as error:
                passed_over.add(str(error).partition(". ")[0].rstrip(".")[:80], number)


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Lines that are not blank, with a command's or a YAML entry's further lines joined on."""
    first, parts = 0, [""]
    for number, raw in enumerate(lines, 1):
        line = raw.rstrip()
        if parts[-1].endswith("\\"):
            parts[-1:] = parts[-1][:-1], line
        elif _YAML_ENTRY.match(parts[0]) and _YAML_FIELD.match(line):
            parts.append(line)
        elif line.strip("\x1a"):
            if first:
                yield first, " ".join(parts)
            first, parts = number, [line]
    if first:
        yield first, " ".join(parts)


def _split_calls(statement: str) -> Iterator[tuple[_CallParser, str]]:
    """The reader and the text of each call. Processes that share a log can share a line."""
    marks = list(_MARKS.finditer(statement))
    ends = [*(mark.start() for mark in marks[1:]), len(statement)]
    for mark, end in zip(marks, ends, strict=True):
        reader, start = list(_CALL_PARSERS.values())[(mark.lastindex or 1) - 1], mark.start()
        if reader is calls.read_profile_entry:  # its fields come in any order
            start = max(statement.rfind("{", 0, start), 0)
        yield reader, statement[start:end]
