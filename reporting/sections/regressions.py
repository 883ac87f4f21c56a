"""What got slower or began to fail, with the history of each finding."""

from typing import Any

import polars as pl

from reporting import cells
from reporting.blocks import (
    Beside,
    Block,
    Cell,
    Chart,
    Choice,
    Headline,
    Note,
    Section,
    Table,
    Tone,
)
from reporting.cells import NONE, change, clip, code, counted, left_out, micros, number, text
from reporting.history import history_figure
from reporting.scope import Scope
from warehouse.schema import fetch_frame

_MOST_FINDINGS, _MOST_SUSPECTS = 16, 6
_IN_VIEW = 2  # histories; the rest are picked from a list
_POINTS_A_SIDE = 60  # of the day on which a finding began
_TONES: dict[str, Tone] = {"open": "bad", "waiting": "warn", "recovered": "good"}
_INTRO = (
    "Slowdowns that a second measurement confirmed, and instances that used to pass and now fail. "
    "Each series is judged against its own history and noise."
)

Finding = dict[str, Any]


def section(scope: Scope) -> Section:
    found = scope.ask(
        """
        FROM regressions WHERE target = $target AND date <= $date
        ORDER BY status <> 'open', status = 'open' AND problem IS NOT NULL, date DESC,
            slowdown DESC NULLS FIRST, id
        """,
        date=scope.date,
    )
    waiting = scope.ask(
        """
        FROM suspects WHERE target = $target AND date <= $date AND status = 'waiting'
        ORDER BY date DESC, slowdown DESC NULLS FIRST, id
        """,
        date=scope.date,
    )
    headline = _headline(scope, found.filter(status="open"), len(waiting))
    listed = found.head(_MOST_FINDINGS).to_dicts()
    histories = _histories(scope, listed)
    caption = "Open ones first, and a whole device before its parts; then the newest."
    suspects = waiting.head(_MOST_SUSPECTS).to_dicts()
    doubt = "Slow once. The next measurement confirms or clears each."
    blocks: list[Block] = [
        *_verdict(scope, found, len(waiting)),
        Beside(histories[:_IN_VIEW]),
        _table("", listed, caption + left_out(len(listed), len(found), "regressions")),
        Choice("History of", [(one.title, [one]) for one in histories[_IN_VIEW:]]),
        _table("Suspects", suspects, doubt + left_out(len(suspects), len(waiting), "suspects")),
    ]
    return Section("regressions", "Regressions", _INTRO, blocks, headline)


def _headline(scope: Scope, open_: pl.DataFrame, suspects: int) -> Headline:
    label = "Open regressions"
    if len(open_):
        return Headline(label, f"{len(open_):,}", f"the newest began {max(open_['date'])}", "bad")
    if len(scope.days) == 1 and not suspects:
        return Headline(label, NONE, "no history to judge by yet")
    return Headline(
        label, "0", f"{counted(suspects, 'suspect')} waiting", "warn" if suspects else "good"
    )


def _verdict(scope: Scope, found: pl.DataFrame, suspects: int) -> list[Note]:
    if "open" in found["status"]:
        cure = "A finding stays open until it recovers. To take one as the new baseline:"
        return [Note(cure, "tilewright regressions accept ID")]
    if len(found):
        return [Note("None is open. These were accepted, or have recovered.", tone="good")]
    if suspects:
        return [Note("None is confirmed.")]
    if len(scope.days) == 1:
        return [Note("There is one day of results so far. A regression needs several.")]
    return [Note("None was found. Only what is timed on several days can show one.", tone="good")]


def _subject(one: Finding) -> tuple[str, str]:
    """What the finding is about, and the details."""
    if one["problem"] is None:
        where = [name for name in (one["device"], one["family"]) if name]
        return "The whole device", ", ".join([f"{one['series']:,} series", *where])
    config = "at its best time" if one["kind"] == "problem" else cells.config_text(one["config"])
    return one["problem"], f"{one['family']} {config}"


def _table(title: str, findings: list[Finding], caption: str) -> Table:
    rows = [
        [
            cells.badge(one["status"], _TONES.get(one["status"], "plain"), one["id"]),
            code(*_subject(one)),
            _effect(one),
            number(str(one["date"])),
            *(code(one[name] or NONE) for name in ("last_good_version", "first_bad_version")),
        ]
        for one in findings
    ]
    columns = ["State", "Series", "Time", "Began", "Last good version", "First bad version"]
    return Table(title, columns, rows, caption)


def _effect(one: Finding) -> Cell:
    if one["slowdown"] is None:
        return text("Fails", one["error"] or "")
    times = [micros(one[name]) for name in ("baseline_us", "time_us") if one[name]]
    return text(change(one["slowdown"]), " to ".join(times))


def _histories(scope: Scope, findings: list[Finding]) -> list[Chart]:
    if not findings:
        return []
    query = "FROM finding_history WHERE id IN (SELECT unnest(?)) AND slowdown > 0 ORDER BY date"
    points = fetch_frame(scope.connection, query, [one["id"] for one in findings])
    return [
        _history(one, series)
        for one in findings
        if not (series := points.filter(id=one["id"])).is_empty()
    ]


def _history(one: Finding, series: pl.DataFrame) -> Chart:
    is_after = pl.col("date") >= one["date"]
    before = series.filter(~is_after).tail(_POINTS_A_SIDE)
    shown = pl.concat([before, series.filter(is_after).head(_POINTS_A_SIDE)])
    subject, details = _subject(one)
    effect = "fails" if one["slowdown"] is None else change(one["slowdown"])
    caption = f"{clip(details)}. Finding {one['id']}, {one['status']}."
    if len(shown) < len(series):
        caption += f" {len(shown)} of {len(series):,} days are drawn, those around its start."
    figure = history_figure(shown, one["date"], one["recovered_date"])
    return Chart(f"{clip(subject, 60)}: {effect} from {one['date']}", figure, caption)
