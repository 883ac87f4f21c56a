"""Finds the library calls in a log or a script, and counts the lines that hold none."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.log import pluralise
from tilewright.core.ops.base import Problem
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.formats.problems import ReadContext
from tilewright.formats.shapes import aiter, calls
from tilewright.formats.shapes.calls import LoggedCall
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output.result import OmittedResult

_CallParser = Callable[[str, ReadContext], LoggedCall]

_CALL_PARSERS: dict[str, _CallParser] = {
    calls.ROCBLAS_MARK: calls.read_rocblas_command,
    calls.HIPBLASLT_MARK: calls.read_hipblaslt_command,
    calls.PROFILE_MARK: calls.read_profile_entry,
    calls.MIOPEN_MARK: calls.read_miopen_command,
    calls.TUNABLEOP_MARK: calls.read_tunableop_entry,
    aiter.MARK: aiter.read_call,
}
_MARKS = re.compile("|".join(f"({mark})" for mark in _CALL_PARSERS))
_UNIQ_COUNT = re.compile(rf" *([0-9]{{1,9}}) (?:\S*|\[aiter\] )(?:{_MARKS.pattern})")
_YAML_ENTRY = re.compile(r"""\s*- +(\{|["']?\w+["']?:)""")
_YAML_FIELD = re.compile(r"""\s+(["']?\w+["']?:|\})""")
_REASONS_SHOWN = 6


@dataclass
class _OmittedLines:
    """Counts the lines that gave no shape, by reason."""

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
        return f"Passed over {pluralise(total, 'line')}: {'; '.join(parts)}."


def has_call(line: str) -> bool:
    return not line.lstrip().startswith("#") and bool(_MARKS.search(line))


def read(path: Path, context: ReadContext) -> Iterable[tuple[Problem, float]]:
    omitted, fallbacks = _OmittedLines(), _OmittedLines()
    counts: Counter[tuple[Problem, bool]] = Counter()
    for number, call, repeats in _parse_calls(path, context, omitted):
        counts[call.problem, call.is_fallback] += call.count * repeats
        if call.is_fallback:
            fallbacks.add("a convolution that is not a weight gradient", number)
    if not counts:
        raise TilewrightError(
            f"{path} has no usable shape. {omitted} "
            "Give a log of GEMM or convolution calls, or a table with m, n and k."
        )
    # A training log has each layer in three directions, which would count it three times.
    if any(
        isinstance(problem, ConvBwdWeight) and not is_fallback for problem, is_fallback in counts
    ):
        counts = Counter({key: count for key, count in counts.items() if not key[1]})
        omitted.counts += fallbacks.counts
        omitted.first_lines |= fallbacks.first_lines
    elif fallbacks.counts:
        context.note(
            "It has no weight-gradient command, so its other convolutions' shapes are taken."
        )
    if omitted.counts:
        context.note(str(omitted))
    return [(problem, count) for (problem, _), count in counts.items()]


def _parse_calls(
    path: Path, context: ReadContext, omitted: _OmittedLines
) -> Iterator[tuple[int, LoggedCall, int]]:
    """Yield each call as its line number, the call, and how many times it was made."""

    @lru_cache(maxsize=1 << 14)  # a log repeats a few calls a million times
    def parse(parser: _CallParser, text: str) -> LoggedCall:
        return parser(text, context)

    for number, statement in _statements(read_lines(path)):
        if not has_call(statement):
            omitted.add("a comment" if statement.lstrip()[:1] == "#" else "no call", number)
            continue
        if counted := _UNIQ_COUNT.match(statement):
            context.note("The number before a call is taken as its count, as `uniq -c` writes it.")
        for parser, text in _split_calls(statement):
            try:
                yield number, parse(parser, text), int(counted[1]) if counted else 1
            except (TilewrightError, OmittedResult) as error:
                omitted.add(str(error).partition(". ")[0].rstrip(".")[:80], number)


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, joining those of one command or YAML entry."""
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
    """Yield the parser and text of each call. Processes that share a log can share a line."""
    marks = list(_MARKS.finditer(statement))
    ends = [*(mark.start() for mark in marks[1:]), len(statement)]
    for mark, end in zip(marks, ends, strict=True):
        parser, start = list(_CALL_PARSERS.values())[(mark.lastindex or 1) - 1], mark.start()
        if parser is calls.read_profile_entry:  # its fields come in any order
            start = max(statement.rfind("{", 0, start), 0)
        yield parser, statement[start:end]
        if parser is calls.read_tunableop_entry:  # the same call may follow, as BLAS_PARAMS
            return
