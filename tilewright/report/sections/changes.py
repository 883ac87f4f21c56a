"""The section that compares one day's results with earlier days'."""

from typing import Any

import polars as pl

from tilewright.core.log import pluralise
from tilewright.report import cells
from tilewright.report.blocks import Block, Cell, Columns, Headline, Note, Section, Table, Tone
from tilewright.report.cells import (
    code,
    config_text,
    format_change,
    format_us,
    number,
    text,
)
from tilewright.report.day import DayRows, read_day
from tilewright.report.scope import Scope

_MAX_FAMILIES = 40
_MAX_LISTED = 6
_NOTABLE_RATIO = 1.03  # a smaller ratio of times is mostly noise


def section(scope: Scope) -> Section:
    title = "What changed today" if scope.date == scope.today else "What changed"
    intro = f"Compares the results of {scope.date} with each family's previous day of results."
    if scope.date not in scope.days["date"]:
        earlier = scope.days.filter(pl.col("date") < scope.date)["date"]
        nearest = earlier[-1] if len(earlier) else scope.days["date"][0]
        command = f"tilewright report --target {scope.target.name} --date {nearest}"
        note = Note(
            f"There are no results dated {scope.date}. To see a day with results, run:",
            command,
            "warn",
        )
        headline = Headline("Timings this day", "0", "nothing is stored", "warn")
        return Section("changes", title, intro, [note], headline)
    day = read_day(scope)
    blocks: list[Block] = [*_caveats(scope, day), *_new_policies(scope), _families(day)]
    blocks.append(Columns([_largest_changes(day.repeats), _new_best_times(day.problems)]))
    new = day.problems.group_by("problem").agg(pl.col("is_new").all())["is_new"]
    detail = f"of {pluralise(len(new), 'problem')}, {int(new.sum()):,} new"
    if disturbed := scope.disturbed[0]:
        detail += f"; {'all' if disturbed == scope.disturbed[1] else f'{disturbed:,}'} disturbed"
    tone: Tone = "warn" if scope.is_mostly_disturbed else "plain"
    headline = Headline("Timings this day", f"{int(day.families['timings'].sum()):,}", detail, tone)
    return Section("changes", title, intro, blocks, headline)


def _caveats(scope: Scope, day: DayRows) -> list[Note]:
    caveats = {
        "disturbed": "taken on a busy or throttling device",
        "assumed": "with no date but a file's modification time",
        "late": "dated differently from the day of measurement",
    }
    notes = [
        Note(f"Not compared: {pluralise(count, 'timing')} {reason}.", tone="warn")
        for name, reason in caveats.items()
        if (count := int(day.families[name].sum()))
    ]
    if scope.date == scope.days["date"][0]:
        notes.append(Note("This is the first day with results. Comparisons start with the second."))
    return notes


def _new_policies(scope: Scope) -> list[Note]:
    rows = scope.query(
        """
        SELECT DISTINCT family FROM heuristic_history
        WHERE target = $target AND verdict IN ('promoted', 'extended')
            AND trained_at::DATE BETWEEN $date AND $last
            AND (family, policy_id) IN (
                SELECT (family, policy_id) FROM heuristic_history
                WHERE target = $target AND is_current
            )
        ORDER BY family
        """,
        date=scope.date,
        last=scope.last_shown,
    )
    names = cells.clip(", ".join(rows["family"]))
    return [Note(f"A new policy came into use for {names}.", tone="good")] if names else []


def _families(day: DayRows) -> Table:
    logs = pl.col("ratio").log()
    changes = day.repeats.group_by("family").agg(ratio=logs.mean().exp(), repeats=pl.len())
    families = day.families.join(changes, "family", "left", maintain_order="left")
    rows = [
        [
            code(row["family"]),
            _version(row["versions"], row["earlier_versions"]),
            *(number(row["timings"]), number(row["failures"])),
            *(_ratio(row["ratio"]), _compared_on(row["repeats"], row["earlier_date"])),
        ]
        for row in families.head(_MAX_FAMILIES).iter_rows(named=True)
    ]
    columns = ["Family", "Version", "Timings", "Failures", "Time", "Compared on"]
    caption = "Time is the geometric mean change over instances timed on both days; + is slower."
    if families["earlier_date"].is_null().all():
        columns, rows, caption = columns[:-2], [row[:-2] for row in rows], ""
    return Table(
        "", columns, rows, caption + cells.truncation_note(len(rows), len(families), "results")
    )


def _version(versions: list[str], earlier: list[str] | None) -> Cell:
    if earlier and not {*versions} <= {*earlier}:
        previous = cells.clip(f"New version; previously {', '.join(earlier)}")
        return Cell(cells.clip(", ".join(versions)), "code", "warn", previous)
    return code(", ".join(versions))


def _ratio(ratio: float | None) -> Cell:
    if ratio is None:
        return number(None)
    is_notable = max(ratio, 1 / ratio) >= _NOTABLE_RATIO
    return number(
        format_change(ratio), tone=("bad" if ratio > 1 else "good") if is_notable else "plain"
    )


def _compared_on(repeats: int | None, earlier_date: object) -> Cell:
    if earlier_date is None:
        return text("No earlier day")
    return text(
        pluralise(repeats, "instance") if repeats else "Nothing shared", f"of {earlier_date}"
    )


def _largest_changes(repeats: pl.DataFrame) -> Table:
    size = pl.max_horizontal("ratio", 1 / pl.col("ratio"))
    changed = repeats.filter(size >= _NOTABLE_RATIO).sort(
        size, descending=True, maintain_order=True
    )
    rows = [_instance_row(row) for row in changed.head(_MAX_LISTED).iter_rows(named=True)]
    caption = (
        f"{len(changed):,} of {pluralise(len(repeats), 'repeated instance')} changed by "
        f"{_NOTABLE_RATIO - 1:.0%} or more. See Regressions for confirmed slowdowns."
    )
    return Table("Largest changes", ["Instance", "Before", "Now", "Time"], rows, caption)


def _new_best_times(problems: pl.DataFrame) -> Table:
    better = problems.filter(pl.col("ratio") <= 1 / _NOTABLE_RATIO)
    listed = better.sort("ratio", maintain_order=True).head(_MAX_LISTED)
    caption = (
        f"{pluralise(len(better), 'problem')} ran faster than ever before in the same family, by "
        f"{_NOTABLE_RATIO - 1:.0%} or more."
    )
    rows = [_instance_row(row) for row in listed.iter_rows(named=True)]
    return Table("New best times", ["Instance", "Before", "Now", "Time"], rows, caption)


def _instance_row(row: dict[str, Any]) -> list[Cell]:
    instance = code(row["problem"], f"{row['family']} {config_text(row['config'], row['problem'])}")
    times = [number(format_us(row[name])) for name in ("earlier_us", "time_us")]
    return [instance, *times, _ratio(row["ratio"])]
