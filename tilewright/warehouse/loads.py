"""Turns files of results into loads, in which each row is labelled and validated."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from tilewright.core.status import FIRST_DATE, Status
from tilewright.core.targets import BUILT_IN_TARGETS, Target
from tilewright.formats.path_metadata import date_from_path, version_from_path
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.results import OPTIONAL_COLUMNS, ParsedResults
from tilewright.formats.sources import InputFile, modification_time, source_label
from tilewright.warehouse.assign_targets import UNKNOWN, assign_targets
from tilewright.warehouse.home import branch_or_none
from tilewright.warehouse.validation import quarantine_reasons, rejection_reason

DEFAULT_FAMILY = "imported"


@dataclass(frozen=True)
class ImportOverrides:
    """Holds the import's flags. The first four override a file; `defaults` fills its gaps."""

    target: Target | None = None
    date: dt.date | None = None
    version: str | None = None
    family: str | None = None
    defaults: ReadOptions = field(default_factory=ReadOptions)
    ignore: tuple[str, ...] = ()
    branch: str | None = None  # overrides a journal's own; MAIN_BRANCH for the main history
    model: str | None = None  # the marketing name that `target` was named by, if any


@dataclass(frozen=True)
class Load:
    """Holds one file's validated rows, ready to be stored."""

    rows: pl.DataFrame  # in the columns of the `measurements` table
    axes: tuple[str, ...]
    notices: tuple[str, ...]
    passed_over: Mapping[str, int]
    format: str

    @property
    def rejection_reason(self) -> str | None:
        """Return why the whole load must not be stored, or None."""
        return rejection_reason(self.rows)


def read_load(
    path: InputFile,
    overrides: ImportOverrides | None = None,
    known: Mapping[str, Target] = BUILT_IN_TARGETS,
) -> Load:
    """Read, label and validate one file."""
    overrides = overrides or ImportOverrides()
    results = read_results(path, overrides.defaults, overrides.ignore)
    [load] = validate_loads([apply_overrides(results, overrides, known)])
    return load


def apply_overrides(
    results: ParsedResults, overrides: ImportOverrides, known: Mapping[str, Target]
) -> ParsedResults:
    """Give each row its target, date, version and family.

    The flags come first, then the file's contents, and then its path.
    """
    path = results.table.path
    results, target_from = assign_targets(results, overrides.target, known, overrides.model)
    source, rows = source_label(path), results.frame
    stated_date = rows["date"].fill_null(rows["measured_at"].dt.date())
    date, date_from = _resolve_column("date", overrides.date, stated_date, date_from_path(source))
    version, version_from = _resolve_column(
        "version", overrides.version, rows["version"], version_from_path(source)
    )
    # Each family has one model, and the configs of two named ops have nothing in common.
    default_family = pl.when(pl.col("dims").is_null()).then(pl.lit(DEFAULT_FAMILY)).otherwise("op")
    modified_on = _modification_date(path)
    rows = rows.with_columns(
        **{name: pl.lit(None, kind) for name, kind in OPTIONAL_COLUMNS.items() if name not in rows},
        source=pl.lit(source),
        date=date.fill_null(modified_on),
        date_assumed=date.is_null(),
        version=version.fill_null(UNKNOWN),
        family=pl.coalesce(pl.lit(overrides.family, pl.String), "family", default_family),
    )
    if overrides.branch:
        rows = rows.with_columns(branch=pl.lit(branch_or_none(overrides.branch), pl.String))
    origins = [
        f"{name} {_describe_values(values)} from {origin}"
        for name, values, origin in (
            ("Target", rows["target"], target_from),
            ("date", date, date_from),
            ("version", version, version_from),
        )
        if values.is_not_null().any()
    ]
    notices = [f"{'; '.join(origins)}."] if origins else []
    if (rows["date_assumed"] & rows["fault"].is_null()).any():
        notices.append(
            f"It gives no date, so the file's modification date, {modified_on}, is used, and its "
            "rows stay out of regression series. --date sets another."
        )
    return replace(results, frame=rows, notices=(*notices, *results.notices))


def _resolve_column(
    flag: str, given: dt.date | str | None, stated: pl.Series, in_path: dt.date | str | None
) -> tuple[pl.Series, str]:
    """Return a column's values, and where they came from: the flag, the file or its path."""
    if given:
        return pl.repeat(given, len(stated), eager=True), f"--{flag}"
    if not (in_path and stated.has_nulls()):
        return stated, "the file"
    origin = "the file and its path" if stated.is_not_null().any() else "its path"
    return stated.fill_null(in_path), origin


def _describe_values(values: pl.Series) -> str:
    distinct = values.drop_nulls().unique().sort()
    if len(distinct) > 4:
        return f"{distinct[0]} and {len(distinct) - 1:,} more"
    return ", ".join(map(str, distinct))


def _modification_date(path: InputFile) -> dt.date:
    """Return the file's modification date, or today if that is implausible.

    Some archives give every member the year 1970 or 1980.
    """
    seconds, now = modification_time(path), dt.datetime.now()
    earliest = dt.datetime.combine(FIRST_DATE, dt.time()).timestamp()
    return dt.date.fromtimestamp(seconds) if earliest <= seconds <= now.timestamp() else now.date()


def validate_loads(files: Sequence[ParsedResults]) -> list[Load]:
    """Validate all the files in one pass, since a pass costs more than reading a small file."""
    reasons = quarantine_reasons([file.frame for file in files])
    return [
        Load(rows, file.axes, file.notices, file.omitted, file.format)
        for file, rows in zip(files, map(_with_quarantine_columns, files, reasons), strict=True)
    ]


def _with_quarantine_columns(file: ParsedResults, reasons: pl.Series) -> pl.DataFrame:
    """Return the rows to store, with the reason and the original text of each invalid one."""
    is_invalid = reasons.is_not_null()
    raw = pl.Series("raw", [], pl.String).extend_constant(None, len(reasons))
    if is_invalid.any():
        raw.scatter(is_invalid.arg_true(), file.table.rows_as_json(is_invalid))
    # A failure keeps no time, so that no query can mistake it for one.
    time_us = pl.when((pl.col("status") == Status.OK.value) | is_invalid).then("time_us")
    return file.frame.drop("fault", "stated_tflops").with_columns(reasons, raw, time_us=time_us)
