"""Turns files of results into loads: every row with a target, a date and a verdict."""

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
from tilewright.warehouse.validation import quarantine_reasons, rejection_reason

DEFAULT_FAMILY = "imported"


@dataclass(frozen=True)
class ImportOverrides:
    """What the user says of a file. The first four override it; `defaults` fill its gaps."""

    target: Target | None = None
    date: dt.date | None = None
    version: str | None = None
    family: str | None = None
    defaults: ReadOptions = field(default_factory=ReadOptions)
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class Load:
    rows: pl.DataFrame  # in the columns of the `measurements` table
    axes: tuple[str, ...]
    notices: tuple[str, ...]
    passed_over: Mapping[str, int]
    format: str

    @property
    def rejection_reason(self) -> str | None:
        return rejection_reason(self.rows)


def read_load(
    path: InputFile,
    labels: ImportOverrides | None = None,
    known: Mapping[str, Target] = BUILT_IN_TARGETS,
) -> Load:
    labels = labels or ImportOverrides()
    [load] = validate_loads(
        [apply_overrides(read_results(path, labels.defaults, labels.ignore), labels, known)]
    )
    return load


def apply_overrides(
    results: ParsedResults, labels: ImportOverrides, known: Mapping[str, Target]
) -> ParsedResults:
    """Date and version come from the flags, or else from the file, or else from its path."""
    path = results.table.path
    results, target_from = assign_targets(results, labels.target, known)
    source, rows = source_label(path), results.frame
    stated_date = rows["date"].fill_null(rows["measured_at"].dt.date())
    date, date_from = _resolve_column("date", labels.date, stated_date, date_from_path(source))
    version, version_from = _resolve_column(
        "version", labels.version, rows["version"], version_from_path(source)
    )
    changed = _modification_date(path)
    rows = rows.with_columns(
        **{name: pl.lit(None, kind) for name, kind in OPTIONAL_COLUMNS.items() if name not in rows},
        source=pl.lit(source),
        date=date.fill_null(changed),
        date_assumed=date.is_null(),
        version=version.fill_null(UNKNOWN),
        family=pl.coalesce(pl.lit(labels.family, pl.String), "family", pl.lit(DEFAULT_FAMILY)),
    )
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
            f"It gives no date, so the file's modification date, {changed}, is used, and its rows "
            "stay out of regression series. --date sets another."
        )
    return replace(results, frame=rows, notices=(*notices, *results.notices))


def _resolve_column(
    flag: str, given: dt.date | str | None, stated: pl.Series, in_path: dt.date | str | None
) -> tuple[pl.Series, str]:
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
    """Some archives give every member the year 1970 or 1980."""
    seconds, now = modification_time(path), dt.datetime.now()
    earliest = dt.datetime.combine(FIRST_DATE, dt.time()).timestamp()
    return dt.date.fromtimestamp(seconds) if earliest <= seconds <= now.timestamp() else now.date()


def validate_loads(files: Sequence[ParsedResults]) -> list[Load]:
    """Validates all the files in one pass, since a pass costs more than a small file does."""
    reasons = quarantine_reasons([file.frame for file in files])
    return [
        Load(
            _with_quarantine_columns(file, why), file.axes, file.notices, file.omitted, file.format
        )
        for file, why in zip(files, reasons, strict=True)
    ]


def _with_quarantine_columns(file: ParsedResults, reasons: pl.Series) -> pl.DataFrame:
    bad = reasons.is_not_null()
    raw = pl.Series("raw", [], pl.String).extend_constant(None, len(reasons))
    if bad.any():
        originals = file.table.frame.filter(bad).select(file.table.columns)
        raw.scatter(bad.arg_true(), originals.to_struct().struct.json_encode())
    # A failure keeps no time, so that no query can mistake it for one.
    time_us = pl.when((pl.col("status") == Status.OK.value) | bad).then("time_us")
    return file.frame.drop("fault", "stated_tflops").with_columns(reasons, raw, time_us=time_us)
