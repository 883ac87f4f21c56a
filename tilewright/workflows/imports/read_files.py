"""Reads and validates the files of an import. One bad file does not stop the others."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.targets import Target
from tilewright.formats.file_listing import is_auxiliary_file, list_files, unpack_archive
from tilewright.formats.path_metadata import date_from_path
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.results import NotResultsError, ParsedResults
from tilewright.formats.sources import InputFile, source_label
from tilewright.warehouse.loads import ImportOverrides, apply_overrides, validate_loads
from tilewright.warehouse.validation import prepare_meanwhile
from tilewright.workflows.imports.summary import ImportTally
from tilewright.workflows.imports.truncated_files import FileTail
from tilewright.workflows.project import Project

# What one pass of validation takes in before it starts.
_BATCH_ROWS, _BATCH_FILES = 100_000, 250
_LARGE_BYTES = 1 << 20


@dataclass(frozen=True)
class ImportOptions:
    """The arguments of `import`. A backfill also gives `dates`: the first and last to take."""

    paths: list[str]
    target: str | None = None
    date: str | None = None
    version: str | None = None
    family: str | None = None
    dtype: str | None = None
    layout: str | None = None
    ignore: list[str] = field(default_factory=list)
    map: list[str] = field(default_factory=list)
    row_major: bool = False
    dates: list[str] = field(default_factory=list)

    def overrides(self, project: Project) -> ImportOverrides:
        columns = tuple(pair.partition("=")[::2] for pair in self.map)
        return ImportOverrides(
            target=project.target(self.target) if self.target else None,
            date=dt.date.fromisoformat(self.date) if self.date else None,
            version=self.version,
            family=self.family,
            defaults=ReadOptions(self.dtype, self.layout, columns, self.row_major),
            ignore=tuple(self.ignore),
        )

    def files(self, project: Project) -> list[Path]:
        found = (f for path in self.paths for f in list_files(Path(path), project.home.root))
        return list(dict.fromkeys(found))


def read_import(
    project: Project, request: ImportOptions, account: ImportTally
) -> Iterator[pl.DataFrame]:
    """The validated load of each good file. `account` is told of every file and row."""
    reader = _Reader(request, request.overrides(project), project.known_targets(), account)
    batch: list[ParsedResults] = []
    paths = request.files(project)
    if any(path.is_file() and path.stat().st_size > _LARGE_BYTES for path in paths):
        prepare_meanwhile()
    for path in paths:
        for results in reader.read(path):
            batch.append(results)
            del results  # or it would be held while the next file is read
            if len(batch) == _BATCH_FILES or sum(len(r.frame) for r in batch) >= _BATCH_ROWS:
                yield from _sound_loads(batch, account)
    yield from _sound_loads(batch, account)
    if not (account.files or account.refusals or request.dates):
        account.refusals.append(f"There are no results in {', '.join(request.paths)}.")


def _sound_loads(batch: list[ParsedResults], account: ImportTally) -> Iterator[pl.DataFrame]:
    """Empties `batch`."""
    names, loads = (
        [str(results.table.path) for results in batch],
        validate_loads(batch) if batch else [],
    )
    batch.clear()
    for name, load in zip(names, loads, strict=True):
        if refusal := load.rejection_reason:
            account.refusals.append(refusal)
        else:
            account.add(name, load)
            yield load.rows


def _read_or_pass_over(source: InputFile, labels: ImportOverrides) -> ParsedResults:
    """Results count under any name. A script or a README that gives none is not a broken file."""
    try:
        results = read_results(source, labels.defaults, labels.ignore)
    except TilewrightError as error:
        if isinstance(error, NotResultsError) or not is_auxiliary_file(source):
            raise
    else:
        if results.frame["fault"].has_nulls() or not is_auxiliary_file(source):
            return results
    raise NotResultsError(f"{source} holds no results.")


@dataclass(frozen=True)
class _Reader:
    request: ImportOptions
    labels: ImportOverrides
    known: Mapping[str, Target]
    account: ImportTally

    def read(self, path: Path) -> Iterator[ParsedResults]:
        with self._accounting_for(path), unpack_archive(path) as sources:
            mark = stable_hash(source_label(path), asdict(replace(self.request, paths=[])))
            self.account.endings[source_label(path)] = FileTail.of(path, mark)
            yield from filter(None, map(self._read_one, sources))

    def _read_one(self, source: InputFile) -> ParsedResults | None:
        with self._accounting_for(source):
            results = _read_or_pass_over(source, self.labels)
            return self._within_dates(apply_overrides(results, self.labels, self.known))
        return None

    @contextmanager
    def _accounting_for(self, source: InputFile) -> Iterator[None]:
        """Whatever goes wrong with one file, the others are still read."""
        try:
            yield
        except NotResultsError as error:
            self.account.pass_over_file(str(error))
        except (Exception, pl.exceptions.PanicException) as error:
            if (date := date_from_path(source_label(source))) and not self._is_wanted(
                pl.Series([date])
            )[0]:
                self.account.pass_over_file(f"{source} cannot be read, but is of another date.")
            elif isinstance(error, TilewrightError):
                self.account.refusals.append(str(error))
            else:
                self.account.refusals.append(f"Cannot read {source}: {error!r}.")

    def _is_wanted(self, dates: pl.Series) -> pl.Series:
        first, last = map(dt.date.fromisoformat, self.request.dates or ("0001-01-01", "9999-12-31"))
        return dates.is_between(first, last)

    def _within_dates(self, results: ParsedResults) -> ParsedResults | None:
        rows = results.frame
        wanted = self._is_wanted(rows["date"])
        # A row too damaged to have a date goes with the others of its file.
        if (wanted & rows["fault"].is_null()).any():
            wanted |= rows["date_assumed"] & rows["fault"].is_not_null()
        if wanted.all():
            return results
        outside = {"rows of other dates": int((~wanted).sum())}
        if not wanted.any():
            self.account.passed_over.update(outside)
            return None
        return replace(
            results,
            frame=rows.filter(wanted),
            table=replace(results.table, frame=results.table.frame.filter(wanted)),
            omitted={**results.omitted, **outside},
        )
