"""What the readers of other tools' results share."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError, unknown
from tilewright.core.instances import AxisValue, Config, in_axis_order
from tilewright.core.status import Status
from tilewright.formats import cells
from tilewright.formats.problems import Gaps
from tilewright.formats.results import CONFIG_COLUMNS, TEXT_COLUMNS, Results
from tilewright.formats.sources import Source
from tilewright.formats.tables import FAULT, LINE, Table, column_name

# A condition, the status of the rows that meet it, and the error that they are stored with.
Failure = tuple[pl.Series, Status, str]

_UNSTATED = {
    **dict.fromkeys(TEXT_COLUMNS, pl.String()),
    "date": pl.Date(),
    "measured_at": pl.Datetime("us"),
    "cu_count": pl.Int64(),
    "occupancy": pl.Int64(),
    "rel_error": pl.Float64(),
    "samples_us": pl.List(pl.Float64),
}


def pass_over(table: Table, unwanted: pl.Series, what: str, gaps: Gaps) -> Table:
    """The table less some rows, which are counted in a notice. Unreadable rows always stay."""
    unwanted = unwanted.fill_null(False) & table.frame[FAULT].is_null()
    if unwanted.all():
        raise TilewrightError(f"{table.path} has only {what}, so there is nothing to import.")
    if unwanted.any():
        gaps.passed_over[what] += int(unwanted.sum())
    return replace(table, frame=table.frame.filter(~unwanted))


def unreadable(table: Table, name: str, values: pl.Series) -> pl.Expr:
    """The fault of each row whose cell has text but gave no value."""
    return pl.when(values.is_null()).then(
        pl.lit(f"cannot read {name} '") + table.column(name) + "'"
    )


def outcomes(*failures: Failure) -> pl.DataFrame:
    """`status` and `error`, from the first of `failures` that each row meets."""
    statuses = [pl.when(met).then(pl.lit(status.value)) for met, status, _ in failures]
    errors = [pl.when(met).then(pl.lit(error)) for met, _, error in failures]
    return pl.select(
        status=pl.coalesce(*statuses, pl.lit(Status.OK.value)), error=pl.coalesce(errors)
    )


def read_configs(
    table: Table,
    keys: pl.DataFrame,
    axes_of: Callable[[dict[str, Any]], Mapping[str, AxisValue]],
    ignore: Collection[str],
) -> pl.DataFrame:
    """`CONFIG_COLUMNS` and `fault` for each row of `keys`, less the axes in `ignore`."""
    configs = _Configs(ignore)
    frame = cells.for_each_distinct(keys, lambda row: configs.columns(axes_of(row)), CONFIG_COLUMNS)
    configs.check_ignored(table.path)
    return frame


def configs_of(
    path: Source, all_axes: Iterable[Mapping[str, AxisValue]], ignore: Collection[str]
) -> pl.DataFrame:
    """`CONFIG_COLUMNS` for each set of axes, less those in `ignore`."""
    configs = _Configs(ignore)
    frame = pl.from_dicts(list(map(configs.columns, all_axes)), CONFIG_COLUMNS)
    configs.check_ignored(path)
    return frame


class _Configs:
    def __init__(self, ignore: Collection[str]) -> None:
        self._ignored, self._found = set(map(column_name, ignore)), set[str]()

    def columns(self, axes: Mapping[str, AxisValue]) -> dict[str, object]:
        self._found.update(axes)
        config = Config.of({name: axes[name] for name in axes.keys() - self._ignored})
        return {**{name: config.axes.get(name) for name in CONFIG_COLUMNS}, "config": config.key}

    def check_ignored(self, path: Source) -> None:
        if self._found and (absent := sorted(self._ignored - self._found)):
            raise TilewrightError(f"{path}: {unknown('axis', absent[0], self._found)}")


def assemble(table: Table, gaps: Gaps, *parts: pl.DataFrame) -> Results:
    """Joins frames that each hold some of the columns. A row keeps the first of its faults."""
    unstated = {name: pl.lit(None, kind) for name, kind in _UNSTATED.items()}
    faults = [table.frame[FAULT], *(part["fault"] for part in parts if "fault" in part)]
    frame = table.frame.select(line=LINE, **unstated)
    for part in parts:
        frame = frame.with_columns(*part)
    frame = frame.with_columns(fault=pl.coalesce(faults))
    axes = {name for key in frame["config"].drop_nulls().unique() for name in json.loads(key)}
    notices = (*table.notices, *gaps.notices)
    return Results(frame, table, tuple(in_axis_order(axes)), notices, gaps.passed_over)
