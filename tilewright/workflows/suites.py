"""Finds a suite by what a user calls it: a built-in name, or a file."""

from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops.base import Problem
from tilewright.formats.problems import ReadOptions
from tilewright.formats.shapes import read_shapes
from tilewright.suites import SUITES
from tilewright.suites.base import Suite

_BY_FOLDED_NAME = {name.lower(): name for name in SUITES}


@dataclass(frozen=True)
class SuiteSource:
    """A suite that is not built yet. A file has been read; a built-in one costs nothing so far."""

    name: str
    entries: tuple[tuple[Problem, float], ...] | None = None  # a file's
    notices: tuple[str, ...] = ()

    def load(self) -> Suite:
        if self.entries is None:
            return SUITES[self.name]()
        return Suite.of(self.name, "Your own", self.entries)


def find_suite(text: str, defaults: ReadOptions, folder: Path = Path()) -> SuiteSource:
    if name := _BY_FOLDED_NAME.get(text.strip().lower()):
        return SuiteSource(name)
    path = folder / Path(text).expanduser()
    if not path.exists():
        if path.suffix:
            raise TilewrightError(f"There is no file {path}, and no built-in suite of that name.")
        raise TilewrightError(
            f"{unknown_name_error('suite', text, SUITES)} Or give a file of shapes."
        )
    shapes = read_shapes(path, defaults)
    if not any(weight for _, weight in shapes.entries):
        raise TilewrightError(f"{path}: every count is 0, so there is nothing to sample.")
    notices = tuple(f"{path}: {notice}" for notice in shapes.notices)
    return SuiteSource(str(path.resolve()), shapes.entries, notices)
