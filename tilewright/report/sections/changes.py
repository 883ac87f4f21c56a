"""What one day brought, against the days before it."""

import datetime as dt
from typing import Any

import polars as pl

from tilewright.report import cells
from tilewright.report.blocks import Beside, Block, Cell, Headline, Note, Section, Table
from tilewright.report.cells import change, code, config_text, counted, micros, number, text
from tilewright.report.day import Day, read_day
from tilewright.report.scope import Scope

_MOST_FAMILIES = 40
_MOST_LISTED = 6
_NOTABLE = 1.03  # a ratio of times; less is mostly noise


def section(scope: Scope) -> Section:
    title = "What changed today" if scope.date == dt.date.today() else "What changed"
    intro = f"The results dated {scope.date}, against the last day on which each family had any."
    if scope.date not in scope.days["date"]:
        earlier = scope.days.filter(pl.col("date") < scope.date)["date"]
        nearest = earlier[-1] if len(earlier) else scope.days["date"][0]
        command = f"tilewright report --target {scope.target.name} --date {nearest}"
        note = Note(
            f"There are no results dated {scope.date}. For a day with some:", command, "warn"
        )
        headline = Headline("Timings this day", "0", "nothing is stored", "warn")
        return Section("changes", title, intro, [note], headline)
    day = read_day(scope)
    blocks: list[Block] = [*_caveats(scope, day), *_new_policies(scope), _families(day)]
    blocks.append(Beside([_moves(day.repeats), _records(day.problems)]))
    new = day.problems.group_by("problem").agg(pl.col("is_new").all())["is_new"]
    detail = f"of {counted(len(new), 'problem')}, {int(new.sum()):,} new"
    headline = Headline("Timings this day", f"{int(day.families['timings'].sum()):,}", detail)
    return Section("changes", title, intro, blocks, headline)


def _caveats(scope: Scope, day: Day) -> list[Note]:
    caveats = {
        "disturbed": "taken on a busy or throttling device",
        "assumed": "with no date but a file's modification time",
        "late": "really taken on another day",
    }
    notes = [
        Note(f"Not compared: {counted(count, 'timing')} {why}.", tone="warn")
        for name, why in caveats.items()
        if (count := int(day.families[name].sum()))
    ]
    if scope.date == scope.days["date"][0]:
        notes.append(Note("This is the first day with results. Comparisons start with the second."))
    return notes


def _new_policies(scope: Scope) -> list[Note]:
    rows = scope.ask(
        """
        SELECT DISTINCT family FROM heuristic_history
        WHERE target = $target AND verdict IN ('promoted', 'extended')
            AND trained_at::DATE BETWEEN $date AND $last
        ORDER BY family
        """,
        date=scope.date,
        last=scope.last_shown,
    )
    names = cells.clip(", ".join(rows["family"]))
    return [Note(f"A new policy came into use for {names}.", tone="good")] if names else []


def _families(day: Day) -> Table:
    logs = pl.col("ratio").log()
    drifts = day.repeats.group_by("family").agg(ratio=logs.mean().exp(), repeats=pl.len())
    families = day.families.join(drifts, "family", "left", maintain_order="left")
    rows = [
        [
            code(one["family"]),
            _version(one["versions"], one["earlier_versions"]),
            *(number(one["timings"]), number(one["failures"])),
            *(_ratio(one["ratio"]), _basis(one["repeats"], one["earlier_date"])),
        ]
        for one in families.head(_MOST_FAMILIES).iter_rows(named=True)
    ]
    columns = ["Family", "Version", "Timings", "Failures", "Time", "Compared on"]
    caption = "Time is the geometric mean change of the instances timed on both days; + is slower."
    if families["earlier_date"].is_null().all():
        columns, rows, caption = columns[:-2], [row[:-2] for row in rows], ""
    return Table("", columns, rows, caption + cells.left_out(len(rows), len(families), "results"))


def _version(versions: list[str], earlier: list[str] | None) -> Cell:
    if earlier and not {*versions} <= {*earlier}:
        was = cells.clip(f"New. It was {', '.join(earlier)}")
        return Cell(cells.clip(", ".join(versions)), "code", "warn", was)
    return code(", ".join(versions))


def _ratio(ratio: float | None) -> Cell:
    if ratio is None:
        return number(None)
    is_notable = max(ratio, 1 / ratio) >= _NOTABLE
    return number(change(ratio), tone=("bad" if ratio > 1 else "good") if is_notable else "plain")


def _basis(repeats: int | None, earlier_date: object) -> Cell:
    if earlier_date is None:
        return text("No earlier day")
    return text(
        f"{counted(repeats, 'instance') if repeats else 'Nothing shared'} of {earlier_date}"
    )


def _moves(repeats: pl.DataFrame) -> Table:
    size = pl.max_horizontal("ratio", 1 / pl.col("ratio"))
    moved = repeats.filter(size >= _NOTABLE).sort(size, descending=True, maintain_order=True)
    rows = [_row(one) for one in moved.head(_MOST_LISTED).iter_rows(named=True)]
    caption = (
        f"{len(moved):,} of {counted(len(repeats), 'repeated instance')} moved by "
        f"{_NOTABLE - 1:.0%} or more. One day against one is no verdict: Regressions gives that."
    )
    return Table("Largest moves", ["Instance", "Before", "Now", "Time"], rows, caption)


def _records(problems: pl.DataFrame) -> Table:
    better = problems.filter(pl.col("ratio") <= 1 / _NOTABLE)
    listed = better.sort("ratio", maintain_order=True).head(_MOST_LISTED)
    caption = (
        f"{counted(len(better), 'problem')} ran faster than ever before in the same family, by "
        f"{_NOTABLE - 1:.0%} or more."
    )
    rows = [_row(one) for one in listed.iter_rows(named=True)]
    return Table("New best times", ["Instance", "Before", "Now", "Time"], rows, caption)


def _row(one: dict[str, Any]) -> list[Cell]:
    instance = code(one["problem"], f"{one['family']} {config_text(one['config'])}")
    times = [number(micros(one[name])) for name in ("earlier_us", "time_us")]
    return [instance, *times, _ratio(one["ratio"])]
