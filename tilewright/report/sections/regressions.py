"""What got slower or began to fail, with the history of each finding."""

from typing import Any

import polars as pl

from tilewright.report import cells
from tilewright.report.blocks import (
    Beside,
    Block,
    Chart,
    Choice,
    Headline,
    Note,
    Section,
    Table,
    Tone,
)
from tilewright.report.cells import NONE, change, clip, code, counted, left_out, micros, text
from tilewright.report.history import history_figure
from tilewright.report.scope import Scope
from tilewright.warehouse.schema import fetch_frame

_MOST_FINDINGS = 50  # in each table
_IN_VIEW = 2  # histories; the rest are picked from a list
_POINTS_A_SIDE = 60  # of the day on which a finding began
_TONES: dict[str, Tone] = {"open": "bad", "waiting": "warn", "recovered": "good"}
_INTRO = (
    "Slowdowns that a second measurement confirmed, and instances that used to pass and now fail. "
    "Each series is judged against its own history and noise."
)

Finding = dict[str, Any]


def section(scope: Scope) -> Section:
    found = _findings(scope, "regressions")
    waiting = _findings(scope, "(FROM suspects WHERE status = 'waiting')")
    is_failure = pl.col("kind") == "failure"
    slower = found.filter(~is_failure)
    histories = _histories(scope, slower.head(_MOST_FINDINGS).to_dicts())
    order = "Open ones first, and a whole device before its parts; then the newest."
    doubt = "Seen once. The next measurement confirms or clears each."
    blocks: list[Block] = [
        *_verdict(scope, found, len(waiting)),
        Beside(histories[:_IN_VIEW]),
        _table("Slower", slower, order, "regressions"),
        Choice("History of", [(one.title, [one]) for one in histories[_IN_VIEW:]]),
        _table("Used to pass", found.filter(is_failure), "", "regressions"),
        _table("Suspects", waiting, doubt, "suspects"),
    ]
    headline = _headline(scope, found.filter(status="open"), len(waiting))
    return Section("regressions", "Regressions", _INTRO, blocks, headline)


def _findings(scope: Scope, view: str) -> pl.DataFrame:
    return scope.ask(
        f"""
        FROM {view} WHERE target = $target AND date <= $date
        ORDER BY status <> 'open', status = 'open' AND problem IS NOT NULL, date DESC,
            slowdown DESC, id
        """,
        date=scope.last_shown,
    )


def _headline(scope: Scope, open_: pl.DataFrame, suspects: int) -> Headline:
    label = "Open regressions"
    if len(open_):
        return Headline(label, f"{len(open_):,}", f"the newest began {max(open_['date'])}", "bad")
    if len(scope.days) == 1 and not suspects:
        return Headline(label, NONE, "no history to judge by yet")
    tone: Tone = "warn" if suspects else "good"
    return Headline(label, "0", f"{counted(suspects, 'suspect')} waiting", tone)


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
    device = one["device"] and f"on {one['device']}"
    return one["problem"], " ".join(filter(None, [one["family"], config, device]))


def _table(title: str, findings: pl.DataFrame, caption: str, view: str) -> Table:
    rows = [
        [
            cells.badge(one["status"], _TONES.get(one["status"], "plain"), one["id"]),
            code(*_subject(one)),
            text(*_effect(one)),
            code(one["last_good_version"] or NONE, str(one["last_good_date"] or "")),
            code(one["first_bad_version"] or NONE, str(one["date"])),
        ]
        for one in findings.head(_MOST_FINDINGS).iter_rows(named=True)
    ]
    columns = ["State", "Series", "Change", "Last good", "First bad"]
    return Table(
        f"{title} ({len(findings):,})",
        columns,
        rows,
        caption + left_out(len(rows), len(findings), view),
    )


def _effect(one: Finding) -> tuple[str, str]:
    if one["kind"] == "failure":
        return "Fails", one["error"] or ""
    times = [micros(one[name]) for name in ("baseline_us", "time_us") if one[name]]
    return change(one["slowdown"]), " to ".join(times)


def _histories(scope: Scope, findings: list[Finding]) -> list[Chart]:
    if not findings:
        return []
    query = "FROM finding_history WHERE id IN (SELECT unnest(?)) ORDER BY date"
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
    caption = f"{clip(details)}. Finding {one['id']}, {one['status']}."
    if len(shown) < len(series):
        caption += f" {len(shown)} of {len(series):,} days are drawn, those around its start."
    figure = history_figure(shown, one["date"], one["recovered_date"])
    return Chart(
        f"{clip(subject, 60)}: {change(one['slowdown'])} from {one['date']}", figure, caption
    )
