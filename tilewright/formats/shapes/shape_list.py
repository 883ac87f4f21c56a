"""Reads a list with one shape (`128x256x512`) or problem on each line, and an optional count."""

import re
from collections.abc import Iterator
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.formats.custom_tables.derived_columns import SHAPE_PATTERN
from tilewright.formats.problems import ReadContext
from tilewright.formats.text import read_lines

_NAMED_KEY = r"""[^\s:=,;"']+(?::[^\s:=,;"']+=(?:'[^\s']*'|[^\s:,;"']+))+"""
_ENTRY = re.compile(
    rf"""["']?(?:{SHAPE_PATTERN}|(?P<problem>{_NAMED_KEY}|\w+:\w[\w:=+,]*?\w))["']?"""
    r"""(?:[\s,;]+"?(?P<count>[0-9]{1,18})"?)?[\s,;]*"""
)


def is_entry(line: str) -> bool:
    """Return whether the line is meant as an entry, even a malformed one."""
    start = rf"{SHAPE_PATTERN}|{_NAMED_KEY}|(?i:\w*(gemm|conv|fft)\w*):\w"
    return bool(re.match(rf"""\s*["']?({start})""", line))


def read(path: Path, context: ReadContext) -> Iterator[tuple[Problem, float]]:
    has_begun = False
    for number, line in enumerate(read_lines(path), 1):
        text = line.partition("#")[0].strip().strip(",;\x1a")
        has_begun |= is_entry(text) or text[:1].isdigit()
        if text and not has_begun:
            context.note(f"Passed over line {number}, above the list.")
        elif text:
            try:
                yield _parse_entry(text, context)
            except TilewrightError as error:
                raise TilewrightError(f"{path}, line {number}: {error}") from error


def _parse_entry(text: str, context: ReadContext) -> tuple[Problem, float]:
    match = _ENTRY.fullmatch(text)
    if not match:
        raise TilewrightError(
            f"{text[:80]!r} is not a shape. Write MxNxK, or a problem such as {Gemm.EXAMPLE}, "
            "and then a count if there is one."
        )
    count = float(match["count"] or 1)
    if match["problem"]:
        return parse_problem(match["problem"]), count
    m, n, k = map(int, match.groups()[:3])
    return Gemm(m, n, k, context.dtype(None), context.layout(None)), count
