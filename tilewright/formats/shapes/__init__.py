"""Reads a user's own suite from a model, or a table, list or log of shapes, detected by content."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.model_options import NO_MODEL_OPTIONS, ModelOptions
from tilewright.core.ops.base import Problem
from tilewright.formats.model_config import is_model, read_model
from tilewright.formats.problems import ReadContext, ReadOptions
from tilewright.formats.shapes import (
    aiter_moe,
    call_log,
    named_sizes,
    server_log,
    shape_list,
    table,
)
from tilewright.formats.tables import HEADER_SEARCH_LINES, find_header
from tilewright.formats.text import is_parquet, read_lines

_ShapeReader = Callable[[Path, ReadContext], Iterable[tuple[Problem, float]]]


@dataclass(frozen=True)
class WeightedProblems:
    entries: tuple[tuple[Problem, float], ...]  # each problem once, in the order of the file
    notices: tuple[str, ...]  # what was assumed or left out, for the user to see
    is_model: bool = False


def read_shapes(
    path: Path,
    options: ReadOptions,
    model: ModelOptions = NO_MODEL_OPTIONS,
    families: Sequence[Family] = (),
) -> WeightedProblems:
    """Return each problem with its weight: the sum of its counts, or 1 for each bare mention.

    A table with a column for each size of one of `families` needs no `options.dims`. The path
    may end in options, such as `,tp=4`.
    """
    if not path.exists():
        text, model = model.with_suffix(str(path))
        path = Path(text)
    if is_model(path):
        served = read_model(path, model)
        return WeightedProblems(tuple(served.weights.items()), served.notices, is_model=True)
    context, forms = ReadContext(options), named_sizes.expected_forms(options, families)
    weights: dict[Problem, float] = {}
    for problem, weight in _choose_reader(path, model, forms)(path, context):
        weights[problem] = weights.get(problem, 0.0) + weight
    if not any(weights.values()):
        raise TilewrightError(f"{path}: every count is 0. Give at least one shape a count.")
    return WeightedProblems(tuple(weights.items()), context.notices)


def _read_server_log(
    lines: list[tuple[int, str]], model: ModelOptions, path: Path, context: ReadContext
) -> Iterable[tuple[Problem, float]]:
    """Read the layers that have no tuned file, and any library calls that the log also holds."""
    entries = list(server_log.read(lines, context, model).items())
    if any(map(call_log.has_call, read_lines(path))):
        entries += call_log.read(path, context)
    if not entries:
        raise TilewrightError(f"{path} has no usable shape. {' '.join(context.notices)}")
    return entries


def _choose_reader(path: Path, model: ModelOptions, forms: Sequence[ReadOptions]) -> _ShapeReader:
    read_table = partial(table.read, forms=forms)
    if is_parquet(path):
        return read_table
    head = list(itertools.islice(read_lines(path), HEADER_SEARCH_LINES))
    # A bench tool prints a table after each command, so whichever comes first decides.
    first_call = next((i for i, line in enumerate(head) if call_log.has_call(line)), len(head))
    if table.has_header(head, first_call, forms):
        return read_table
    if find_header(head, aiter_moe.is_header):
        return aiter_moe.read
    if lines := server_log.missing_file_lines(path):
        return partial(_read_server_log, lines, model)
    if any(map(call_log.has_call, read_lines(path))):
        return call_log.read
    if any(map(shape_list.is_entry, head)):
        return shape_list.read
    return read_table
