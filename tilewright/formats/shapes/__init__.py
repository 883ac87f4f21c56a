"""A user's own suite: a table, a list or a log of shapes, told apart by content."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem
from tilewright.formats.problems import Defaults, Gaps
from tilewright.formats.shapes import listed, log, table
from tilewright.formats.tables import HEADER_WITHIN
from tilewright.formats.text import is_parquet, read_lines

Reader = Callable[[Path, Gaps], Iterable[tuple[Problem, float]]]


@dataclass(frozen=True)
class Shapes:
    entries: tuple[tuple[Problem, float], ...]  # each problem once, in the order of the file
    notices: tuple[str, ...]  # what was assumed or passed over, for the user to see


def read_shapes(path: Path, defaults: Defaults) -> Shapes:
    """A problem weighs the sum of its counts, and 1 for each mention that has no count."""
    gaps = Gaps(defaults)
    weights: dict[Problem, float] = {}
    for problem, weight in _reader(path)(path, gaps):
        weights[problem] = weights.get(problem, 0.0) + weight
    if not any(weights.values()):
        raise TilewrightError(f"{path}: every count is 0. Give at least one shape a count.")
    return Shapes(tuple(weights.items()), gaps.notices)


def _reader(path: Path) -> Reader:
    if is_parquet(path):
        return table.read
    head = list(itertools.islice(read_lines(path), HEADER_WITHIN))
    # A bench tool prints a table after each command, so whichever comes first decides.
    first_call = next((i for i, line in enumerate(head) if log.has_call(line)), len(head))
    if table.has_header(head, first_call):
        return table.read
    if any(map(log.has_call, read_lines(path))):
        return log.read
    if any(map(listed.is_entry, head)):
        return listed.read
    return table.read
