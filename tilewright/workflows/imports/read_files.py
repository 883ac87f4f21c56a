"""Reads and validates the files of an import. One bad file does not stop the others."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.log import log
from tilewright.core.targets import Target, model_name, models_named_in
from tilewright.formats.file_listing import is_auxiliary_file, list_files, unpack_archive
from tilewright.formats.path_metadata import date_from_path
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.results import NotResultsError, ParsedResults
from tilewright.formats.sources import InputFile, source_label
from tilewright.formats.text import NotTextError
from tilewright.warehouse import queries
from tilewright.warehouse.expectations import start_validator
from tilewright.warehouse.loads import ImportOverrides, apply_overrides, validate_loads
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.store import preview_loads
from tilewright.workflows.imports.summary import ImportSummary, ImportTally, count_added, summarise
from tilewright.workflows.imports.truncated_files import FileTail
from tilewright.workflows.project import Project

# Files are validated together until there are this many rows or files, since each pass is slow.
_BATCH_ROWS, _BATCH_FILES = 100_000, 250
# These are in a key only when given, so that the keys that an older release stored still match.
_NEWER_OPTIONS = ("branch", "op", "dims", "tags")


@dataclass(frozen=True)
class ImportOptions:
    """The arguments of `import`. A backfill also gives `dates`: the first and last to take."""

    paths: list[str] = field(default_factory=list)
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
    branch: str | None = None
    op: str | None = None
    dims: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)

    @property
    def flags(self) -> dict[str, object]:
        """The options that decide what a file is stored as. Keys in `work/` are hashed from it."""
        flags = asdict(replace(self, paths=[]))
        return {name: value for name, value in flags.items() if value or name not in _NEWER_OPTIONS}

    def overrides(self, project: Project) -> ImportOverrides:
        columns = tuple(pair.partition("=")[::2] for pair in self.map)
        try:
            date = dt.date.fromisoformat(self.date) if self.date else None
        except ValueError:
            raise TilewrightError(f"{self.date!r} is not a date. Write YYYY-MM-DD.") from None
        return ImportOverrides(
            target=project.target(self.target) if self.target else None,
            date=date,
            version=self.version,
            family=self.family,
            defaults=ReadOptions(
                self.dtype,
                self.layout,
                columns,
                self.row_major,
                self.op,
                tuple(self.dims),
                tuple(self.tags),
            ),
            ignore=tuple(self.ignore),
            branch=self.branch,
            model=next(iter(models_named_in(self.target or "")), None),
        )

    def files(self, project: Project) -> list[Path]:
        found = (f for path in self.paths for f in list_files(Path(path), project.home.root))
        return list(dict.fromkeys(found))

    def check(self, project: Project) -> None:
        """Refuse a wrong path or target before any Dagster run is recorded."""
        for path in self.paths:
            if not Path(path).exists():
                raise TilewrightError(f"There is no file or folder {path}.")
        if not self.files(project):
            raise TilewrightError(f"There are no files in {', '.join(self.paths)}.")
        self.overrides(project)


def split_names(names: str | Sequence[str] | None) -> list[str]:
    """Return the names in `rows,cols`, or in a list of names, without the spaces around them."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names or ())]


def preview_import(project: Project, options: ImportOptions) -> ImportSummary:
    """Read and validate the files, and count what an import would store."""
    tally = ImportTally()
    added = preview_loads(project.home, read_import(project, options, tally))
    return summarise(tally.counts | count_added(added), tally.refusals, dry_run=True)


def read_import(
    project: Project, options: ImportOptions, tally: ImportTally
) -> Iterator[pl.DataFrame]:
    """Yield the validated rows of each accepted file, and count every file and row in `tally`."""
    reader = _FileReader(options, options.overrides(project), project.known_targets(), tally)
    tally.logs_files = not options.dates  # a backfill has too many
    batch: list[ParsedResults] = []
    start_validator()
    for path in options.files(project):
        for results in reader.read(path):
            batch.append(results)
            del results  # or it would be held while the next file is read
            if len(batch) == _BATCH_FILES or sum(len(r.frame) for r in batch) >= _BATCH_ROWS:
                yield from _accepted_loads(batch, tally)
    yield from _accepted_loads(batch, tally)
    if not (tally.rows or tally.refusals or options.dates):
        tally.refusals.append(f"There are no results in {', '.join(options.paths)}.")
    if tally.devices:
        _warn_of_mixed_models(project, tally.devices)


def _warn_of_mixed_models(project: Project, devices: set[tuple[str, str]]) -> None:
    """Warn of each target that, with these (target, device) pairs, has several device models.

    Models are kept apart, unless they are unknown or the target holds both already.
    """
    with connect_readonly(project.home) as connection:
        for target in sorted({target for target, _ in devices}):
            names = {name for other, name in devices if other == target}
            names.update(queries.device_names(connection, target))
            if len(models := sorted(set(map(model_name, names)))) > 1:
                log.warning(
                    f"The target {target} mixes the timings of {' and '.join(models)}, so its best "
                    "configs may suit neither. To keep them apart, give each a target of its own: "
                    "a [targets.NAME] table with arch and cu_count in tilewright.toml."
                )


def _accepted_loads(batch: list[ParsedResults], tally: ImportTally) -> Iterator[pl.DataFrame]:
    """Validate the batch, empty it to free its memory, and yield the loads that are accepted."""
    names = [str(results.table.path) for results in batch]
    loads = validate_loads(batch) if batch else []
    batch.clear()
    for name, load in zip(names, loads, strict=True):
        if refusal := load.rejection_reason:
            tally.refusals.append(refusal)
        else:
            tally.add(name, load)
            if len(load.rows):  # every row may have been passed over
                yield load.rows


def _read_or_pass_over(source: InputFile, overrides: ImportOverrides) -> ParsedResults:
    """Read a file's results, whatever its name.

    A script or a README that gives none is passed over, and does not count as a broken file.
    """
    try:
        results = read_results(source, overrides.defaults, overrides.ignore)
    except TilewrightError as error:
        is_binary = isinstance(error, NotTextError)
        if isinstance(error, NotResultsError) or not is_auxiliary_file(source, is_binary):
            raise
    else:
        if results.frame["fault"].has_nulls() or not is_auxiliary_file(source):
            return results
    raise NotResultsError(f"{source} holds no results.")


@dataclass(frozen=True)
class _FileReader:
    options: ImportOptions
    overrides: ImportOverrides
    known_targets: Mapping[str, Target]
    tally: ImportTally

    def read(self, path: Path) -> Iterator[ParsedResults]:
        with self._recording_errors(path), unpack_archive(path) as sources:
            key = stable_hash(source_label(path), self.options.flags)
            self.tally.tails[source_label(path)] = FileTail.of(path, key)
            yield from filter(None, map(self._read_one, sources))

    def _read_one(self, source: InputFile) -> ParsedResults | None:
        with self._recording_errors(source):
            results = _read_or_pass_over(source, self.overrides)
            return self._within_dates(apply_overrides(results, self.overrides, self.known_targets))
        return None

    @contextmanager
    def _recording_errors(self, source: InputFile) -> Iterator[None]:
        """Record any error with one file in the tally, so that the other files are still read."""
        try:
            yield
        except NotResultsError as error:
            self.tally.pass_over_file(str(error))
        except (Exception, pl.exceptions.PanicException) as error:
            date = date_from_path(source_label(source))
            if date and not self._is_wanted(pl.Series([date]))[0]:
                self.tally.pass_over_file(f"{source} cannot be read, but is of another date.")
            elif isinstance(error, TilewrightError):
                self.tally.refusals.append(str(error))
            else:
                self.tally.refusals.append(f"Cannot read {source}: {error!r}.")

    def _is_wanted(self, dates: pl.Series) -> pl.Series:
        first, last = map(dt.date.fromisoformat, self.options.dates or ("0001-01-01", "9999-12-31"))
        return dates.is_between(first, last)

    def _within_dates(self, results: ParsedResults) -> ParsedResults | None:
        """Keep only the rows in a backfill's range of dates. Return None if there are none."""
        rows = results.frame
        wanted = self._is_wanted(rows["date"])
        # A row too damaged to have a date goes with the others of its file.
        if (wanted & rows["fault"].is_null()).any():
            wanted |= rows["date_assumed"] & rows["fault"].is_not_null()
        if wanted.all():
            return results
        outside = {"rows of other dates": int((~wanted).sum())}
        if not wanted.any():
            self.tally.passed_over.update(outside)
            return None
        return results.filter(wanted, outside)
