"""Turns a file of results into a load: every row with a target, a date and a verdict."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from formats.cells import for_each_distinct
from formats.problems import Defaults
from formats.readers import read_results
from formats.results import Results
from warehouse.validation import quarantine_reasons, refusal
from workloads.errors import TilewrightError
from workloads.outcomes import Status
from workloads.targets import BUILT_IN_TARGETS, Target, find_target, identify

DEFAULT_FAMILY, UNKNOWN = "imported", "unknown"


@dataclass(frozen=True)
class Labels:
    """What the user says of a file. The first four override it; `defaults` fill its gaps."""

    target: Target | None = None
    date: dt.date | None = None
    version: str | None = None
    family: str | None = None
    defaults: Defaults = field(default_factory=Defaults)
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class Load:
    rows: pl.DataFrame  # in the columns of the `measurements` table
    axes: tuple[str, ...]
    notices: tuple[str, ...]

    @property
    def refusal(self) -> str | None:
        return refusal(self.rows)


def read_load(
    path: Path, labels: Labels | None = None, known: Mapping[str, Target] = BUILT_IN_TARGETS
) -> Load:
    labels = labels or Labels()
    results = read_results(path, labels.defaults, labels.ignore)
    if labels.target:
        results = _without_other_devices(results, labels.target)
    rows = _with_targets(results, labels.target, known)
    stated = pl.coalesce(pl.lit(labels.date, pl.Date), "date", pl.col("measured_at").dt.date())
    modified = dt.date.fromtimestamp(path.stat().st_mtime)
    rows = rows.with_columns(
        source=pl.lit(str(path.absolute())),
        date=stated.fill_null(modified),
        date_assumed=stated.is_null(),
        version=pl.coalesce(pl.lit(labels.version, pl.String), "version", pl.lit(UNKNOWN)),
        family=pl.coalesce(pl.lit(labels.family, pl.String), "family", pl.lit(DEFAULT_FAMILY)),
    )
    notices = list(results.notices)
    if (rows["date_assumed"] & rows["fault"].is_null()).any():
        notices.append(
            f"It gives no date, so the file's, {modified}, is used. --date sets another."
        )
    return Load(_judged(rows, results), results.axes, tuple(notices))


def _judged(rows: pl.DataFrame, results: Results) -> pl.DataFrame:
    reasons = quarantine_reasons(rows)
    bad = reasons.is_not_null()
    raw = pl.Series("raw", [None] * len(rows), pl.String)
    originals = results.table.frame.filter(bad).select(results.table.columns)
    raw.scatter(bad.arg_true(), originals.to_struct().struct.json_encode())
    # A failure keeps no time, so that no query can mistake it for one.
    time_us = pl.when((pl.col("status") == Status.OK.value) | bad).then("time_us")
    return rows.drop("fault", "stated_tflops", strict=False).with_columns(reasons, raw, time_us=time_us)


def _without_other_devices(results: Results, given: Target) -> Results:
    """A file that tells its devices apart by CU count alone is imported one --target at a time."""
    rows = results.frame
    unnamed = rows["target"].is_null() & rows["arch"].is_null()
    others = (unnamed & (rows["cu_count"] != given.cu_count)).fill_null(False)
    if others.all() or not others.any():
        return results
    counts = " or ".join(map(str, rows["cu_count"].filter(others).unique().sort()))
    notice = f"Passed over rows with {counts} CUs, which need another --target: {others.sum():,}."
    table = replace(results.table, frame=results.table.frame.filter(~others))
    return Results(rows.filter(~others), table, results.axes, (*results.notices, notice))


def _with_targets(
    results: Results, given: Target | None, known: Mapping[str, Target]
) -> pl.DataFrame:
    rows = results.frame
    targets = for_each_distinct(
        rows.select("target", "arch", "cu_count"),
        lambda row: vars(_target(row, given, known)),
        {"name": pl.String, "arch": pl.String, "cu_count": pl.Int64},
    )
    unplaced = targets["fault"].is_not_null() & rows["fault"].is_null()
    # Among rows that do name their device, one that names none is only a bad row.
    stated = rows["target"].is_not_null() | rows["arch"].is_not_null() | bool(given)
    if targets["name"].is_not_null().any():
        unplaced &= stated
    for row in unplaced.arg_true()[:1]:
        raise TilewrightError(f"{results.table.where(row)}: {targets['fault'][row]}.")
    return rows.with_columns(
        targets["arch"],
        targets["cu_count"],
        target=targets["name"],
        fault=rows["fault"].fill_null(targets["fault"]),
    )


def _target(row: dict[str, Any], given: Target | None, known: Mapping[str, Target]) -> Target:
    name, arch = ((row[key] or "").lower().partition(":")[0] for key in ("target", "arch"))
    arch, cu_count = "" if arch == UNKNOWN else arch, row["cu_count"]
    if not (given or name or (arch and cu_count)):
        raise TilewrightError("It names no device. Give one with --target")
    try:
        named = given or (find_target(name, known) if name else identify(arch, cu_count, known))
    except TilewrightError:
        if not cu_count:
            raise
        return Target(name, arch or UNKNOWN, cu_count)
    stated = known.get(name, named)
    actual = arch or stated.arch, cu_count or stated.cu_count
    if actual == (named.arch, named.cu_count):
        return named
    # gfx942 with 80 CUs is another device than gfx942 with 304, and must not be mixed with it.
    other = identify(*actual, known)
    if given and other.name != given.name:
        cure = "Give its own device with --target"
        if name or arch:
            cure = f"Leave out --target, or give {other.name}"  # a replay needs one
        raise TilewrightError(f"It is from {other}, not {given}. {cure}")
    return other
