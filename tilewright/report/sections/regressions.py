"""The section on slowdowns and new failures, with the history of each finding."""

import datetime as dt
from typing import Any

import polars as pl

from tilewright.core.log import pluralise
from tilewright.report import cells, charts
from tilewright.report.blocks import (
    Block,
    Chart,
    Columns,
    Dropdown,
    Headline,
    Note,
    Section,
    Table,
    Tone,
)
from tilewright.report.cells import (
    NONE,
    clip,
    code,
    format_change,
    format_us,
    text,
    truncation_note,
)
from tilewright.report.scope import Scope
from tilewright.warehouse.schema import fetch_frame

_MAX_FINDINGS = 50  # in each table
_HISTORIES_SHOWN = 2  # the rest are chosen from a drop-down list
_MAX_POINTS_PER_SIDE = 60  # before and after the day on which a finding began
_TONES: dict[str, Tone] = {"open": "bad", "waiting": "warn", "recovered": "good"}
_INTRO = (
    "Lists slowdowns that a second measurement confirmed, and instances that used to pass and now "
    "fail. Each series of timings is compared with its own history and noise."
)

Finding = dict[str, Any]


def section(scope: Scope) -> Section:
    found = _findings(scope, "regressions")
    waiting = _findings(scope, "(FROM suspects WHERE status = 'waiting')")
    is_failure = pl.col("kind") == "failure"
    slower = found.filter(~is_failure)
    histories = _histories(scope, slower.head(_MAX_FINDINGS).to_dicts())
    order_caption = (
        "Open findings come first, starting with whole devices; the rest are newest first."
    )
    suspects_caption = "Each was seen once. The next measurement will confirm or clear it."
    blocks: list[Block] = [
        *_summary_note(scope, found, len(waiting)),
        Columns(histories[:_HISTORIES_SHOWN]),
        _table("Slower", slower, order_caption, "regressions"),
        Dropdown("History of", [(chart.title, [chart]) for chart in histories[_HISTORIES_SHOWN:]]),
        _table("Used to pass", found.filter(is_failure), "", "regressions"),
        _table("Suspects", waiting, suspects_caption, "suspects"),
    ]
    headline = _headline(scope, found.filter(status="open"), len(waiting))
    return Section("regressions", "Regressions", _INTRO, blocks, headline)


def _findings(scope: Scope, view: str) -> pl.DataFrame:
    return scope.query(
        f"""
        FROM {view} WHERE target = $target AND date <= $date
        ORDER BY status <> 'open', status = 'open' AND problem IS NOT NULL, date DESC,
            slowdown DESC, id
        """,
        date=scope.last_shown,
    )


def _headline(scope: Scope, open_findings: pl.DataFrame, suspects: int) -> Headline:
    label = "Open regressions"
    if len(open_findings):
        return Headline(
            label,
            f"{len(open_findings):,}",
            f"the newest began {max(open_findings['date'])}",
            "bad",
        )
    if scope.is_mostly_disturbed:
        return Headline(label, NONE, f"not checked: {_disturbed_timings(scope)}", "warn")
    if not scope.disturbed[1]:
        return Headline(label, NONE, "not checked: this day has no timings", "warn")
    if len(scope.days) == 1 and not suspects:
        return Headline(label, NONE, "no history to judge by yet")
    tone: Tone = "warn" if suspects else "good"
    return Headline(label, "0", f"{pluralise(suspects, 'suspect')} waiting", tone)


def _disturbed_timings(scope: Scope) -> str:
    disturbed, total = scope.disturbed
    return f"{'all' if disturbed == total else 'most'} of this day's timings were disturbed"


def _summary_note(scope: Scope, found: pl.DataFrame, suspects: int) -> list[Note]:
    if "open" in found["status"]:
        advice = "A finding stays open until it recovers. To accept one as the new baseline, run:"
        return [Note(advice, "tilewright regressions accept ID")]
    if scope.is_mostly_disturbed:
        reason = f"A regression could have been missed, since {_disturbed_timings(scope)}."
        return [Note(f"{reason} Time the day again when the device is idle.", tone="warn")]
    if len(found):
        return [Note("No regression is open. These were accepted, or have recovered.", tone="good")]
    if suspects:
        return [Note("No regression is confirmed.")]
    if len(scope.days) == 1:
        return [Note("There is one day of results so far. A regression needs several.")]
    return [Note("No regression was found among the instances timed on several days.", tone="good")]


def _subject(finding: Finding) -> tuple[str, str]:
    """Return what a finding is about, and a line of details."""
    if finding["problem"] is None:
        where = [name for name in (finding["device"], finding["family"]) if name]
        return "The whole device", ", ".join([f"{finding['series']:,} series", *where])
    config = "at its best time"
    if finding["kind"] != "problem":
        config = cells.config_text(finding["config"], finding["problem"])
    device = finding["device"] and f"on {finding['device']}"
    return finding["problem"], " ".join(filter(None, [finding["family"], config, device]))


def _table(title: str, findings: pl.DataFrame, caption: str, view: str) -> Table:
    rows = [
        [
            cells.badge(finding["status"], _TONES.get(finding["status"], "plain"), finding["id"]),
            code(*_subject(finding)),
            text(*_effect(finding)),
            code(finding["last_good_version"] or NONE, str(finding["last_good_date"] or "")),
            code(finding["first_bad_version"] or NONE, str(finding["date"])),
        ]
        for finding in findings.head(_MAX_FINDINGS).iter_rows(named=True)
    ]
    columns = ["State", "Series", "Change", "Last good", "First bad"]
    return Table(
        f"{title} ({len(findings):,})",
        columns,
        rows,
        caption + truncation_note(len(rows), len(findings), view),
    )


def _effect(finding: Finding) -> tuple[str, str]:
    if finding["kind"] == "failure":
        return "Fails", finding["error"] or ""
    times = [format_us(finding[name]) for name in ("baseline_us", "time_us") if finding[name]]
    how = " gradually" if finding["gradual"] else ""
    return format_change(finding["slowdown"]) + how, " to ".join(times)


def _histories(scope: Scope, findings: list[Finding]) -> list[Chart]:
    if not findings:
        return []
    query = "FROM finding_history WHERE id IN (SELECT unnest(?)) ORDER BY date"
    points = fetch_frame(scope.connection, query, [finding["id"] for finding in findings])
    return [
        _history(finding, series)
        for finding in findings
        if not (series := points.filter(id=finding["id"])).is_empty()
    ]


def _history(finding: Finding, series: pl.DataFrame) -> Chart:
    is_after = pl.col("date") >= finding["date"]
    before = series.filter(~is_after).tail(_MAX_POINTS_PER_SIDE)
    shown = pl.concat([before, series.filter(is_after).head(_MAX_POINTS_PER_SIDE)])
    subject, details = _subject(finding)
    caption = f"{clip(details)}. Finding {finding['id']}, {finding['status']}."
    if len(shown) < len(series):
        caption += f" {len(shown)} of {len(series):,} days are drawn, around the finding's start."
    figure = _history_figure(shown, finding["date"], finding["recovered_date"])
    return Chart(
        f"{clip(subject, 60)}: {format_change(finding['slowdown'])} from {finding['date']}",
        figure,
        caption,
    )


def _history_figure(
    points: pl.DataFrame, began: dt.date, recovered: dt.date | None
) -> dict[str, Any]:
    """Plot rows of `finding_history`, oldest first, with the slow days in red."""
    dates = points["date"].to_list()
    rows = points.select("date", "version", "time_us", "slowdown").iter_rows()
    hovers = [
        (f"{date}: {format_change(slowdown)}", time_us and format_us(time_us), version)
        for date, version, time_us, slowdown in rows
    ]
    end = recovered or dt.date.max
    line = charts.trace(
        "scatter",
        "Time",
        hovers,
        x=dates,
        y=(points["slowdown"] - 1).round(4).to_list(),
        mode="lines+markers",
        line={"color": charts.GREY, "width": 1},
        marker={"color": [charts.RED if began <= day < end else charts.BLUE for day in dates]},
    )
    onset = {"type": "line", "x0": began, "x1": began, "yref": "paper", "y0": 0, "y1": 1}
    y = charts.axis("Time against the baseline", tickformat="+.1~%", zerolinecolor=charts.GREY)
    return charts.figure(
        [line],
        charts.date_axis([*dates, began]),
        y | {"zeroline": True},
        shapes=[onset | {"line": {"color": charts.RED, "width": 1, "dash": "dot"}}],
        height=270,
    )
