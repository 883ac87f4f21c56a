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
from tilewright.formats.problems import Gaps
from tilewright.formats.shapes import aiter, blas, miopen
from tilewright.formats.shapes.calls import Call
from tilewright.formats.text import read_lines

_Reader = Callable[[str, Gaps], Call]

_READERS: dict[str, _Reader] = {
    blas.ROCBLAS_MARK: blas.read_rocblas_command,
    blas.HIPBLASLT_MARK: blas.read_hipblaslt_command,
    blas.PROFILE_MARK: blas.read_profile_entry,
    miopen.MARK: miopen.read_command,
    aiter.MARK: aiter.read_call,
}
_MARKS = re.compile("|".join(f"({mark})" for mark in _READERS))
_UNIQ_COUNT = re.compile(rf" *([0-9]{{1,9}}) (?:\S*|\[aiter\] )(?:{_MARKS.pattern})")
_YAML_ENTRY = re.compile(r"""\s*- +(\{|["']?\w+["']?:)""")
_YAML_FIELD = re.compile(r"""\s+(["']?\w+["']?:|\})""")
_REASONS_SHOWN = 6


@dataclass
class _PassedOver:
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


def read(path: Path, gaps: Gaps) -> Iterable[tuple[Problem, float]]:
    passed_over, stand_ins = _PassedOver(), _PassedOver()
    counts: Counter[tuple[Problem, bool]] = Counter()
    for number, call, repeats in _calls(path, gaps, passed_over):
        counts[call.problem, call.stands_in] += call.count * repeats
        if call.stands_in:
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


def _calls(path: Path, gaps: Gaps, passed_over: _PassedOver) -> Iterator[tuple[int, Call, int]]:
    """Each call, between the number of its line and how often the line says it was made."""

    @lru_cache(maxsize=1 << 14)  # a log repeats a few calls a million times
    def parse(reader: _Reader, text: str) -> Call:
        return reader(text, gaps)

    for number, statement in _statements(read_lines(path)):
        if not has_call(statement):
            passed_over.add("a comment" if statement.lstrip()[:1] == "#" else "no call", number)
            continue
        if counted := _UNIQ_COUNT.match(statement):
            gaps.note("The number before a call is taken as its count, as `uniq -c` writes it.")
        for reader, text in _split(statement):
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


def _split(statement: str) -> Iterator[tuple[_Reader, str]]:
    """The reader and the text of each call. Processes that share a log can share a line."""
    marks = list(_MARKS.finditer(statement))
    ends = [*(mark.start() for mark in marks[1:]), len(statement)]
    for mark, end in zip(marks, ends, strict=True):
        reader, start = list(_READERS.values())[(mark.lastindex or 1) - 1], mark.start()
        if reader is blas.read_profile_entry:  # its fields come in any order
            start = max(statement.rfind("{", 0, start), 0)
        yield reader, statement[start:end]
