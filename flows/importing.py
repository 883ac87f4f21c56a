"""Reads and validates the files of an import. One bad file does not stop the others."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from flows.workspace import Workspace
from formats.problems import Defaults
from warehouse.loads import Labels, read_load
from workloads.errors import TilewrightError
from workloads.progress import say


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of `import`."""

    paths: list[str]
    target: str | None = None
    date: str | None = None
    version: str | None = None
    family: str | None = None
    dtype: str | None = None
    layout: str | None = None
    ignore: list[str] = field(default_factory=list)


def files_under(paths: Sequence[str]) -> list[Path]:
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise TilewrightError(f"There is no file or folder {path}.")
        inside = sorted(
            file
            for file in path.rglob("*")
            if file.is_file() and not any(p.startswith(".") for p in file.relative_to(path).parts)
        )
        if path.is_dir() and not inside:
            raise TilewrightError(f"The folder {path} has no files.")
        found += inside if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def read_import(
    workspace: Workspace, request: ImportRequest, refusals: list[str]
) -> Iterator[pl.DataFrame]:
    """The validated load of each good file. Why any other was refused is added to `refusals`."""
    labels = Labels(
        target=workspace.target(request.target) if request.target else None,
        date=dt.date.fromisoformat(request.date) if request.date else None,
        version=request.version,
        family=request.family,
        defaults=Defaults(request.dtype, request.layout),
        ignore=tuple(request.ignore),
    )
    known = workspace.known_targets()
    for path in files_under(request.paths):
        try:
            load = read_load(path, labels, known)
        except TilewrightError as error:
            refusals.append(str(error))
            continue
        if refusal := load.refusal:
            refusals.append(refusal)
            continue
        say(f"{path}: {len(load.rows):,} rows. Axes: {', '.join(load.axes) or 'none'}.")
        for notice in load.notices:
            say(f"  {notice}")
        yield load.rows
