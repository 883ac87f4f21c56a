"""The section on failed attempts and quarantined rows, grouped by cause."""

import datetime as dt

from tilewright.core.log import pluralise
from tilewright.core.status import Status
from tilewright.report.blocks import Block, Headline, Note, Section, Table, Tone
from tilewright.report.cells import (
    badge,
    code,
    config_text,
    number,
    source_location,
    text,
    truncation_note,
)
from tilewright.report.scope import Scope

_MAX_DAYS = 30
_MAX_CAUSES = 20
# The other statuses, `unsupported` and `skipped`, mean only that an instance does not fit.
_FAULTS = (Status.WRONG.value, Status.CRASHED.value, Status.TIMED_OUT.value)
_ANY_NUMBER = "'0x[0-9a-fA-F]+|[0-9]+(\\.[0-9]+)?(e[-+]?[0-9]+)?', '#', 'g'"


def section(scope: Scope) -> Section:
    # Count only days with results, since imported history can have gaps of months.
    dates = scope.days["date"]
    since = min(dates.filter(dates <= scope.date).tail(_MAX_DAYS), default=scope.date)
    span = f"on {since}" if since == scope.date else f"from {since} to {scope.date}"
    causes = _causes(scope, since)
    no_failures = Note(f"No failure is stored {span}.", tone="good")
    blocks: list[Block] = [causes if causes.rows else no_failures, _quarantine(scope)]
    intro = (
        f"Lists the attempts that failed {span}. Wrong results, crashes and hangs come first. "
        "Unsupported and skipped instances are not faults: they did not fit the device."
    )
    return Section("failures", "Failures", intro, blocks, _headline(scope))


def _headline(scope: Scope) -> Headline:
    counts = scope.query(
        """
        SELECT status, count(*) FROM failures WHERE target = $target AND date = $date
        GROUP BY 1 ORDER BY 2 DESC, 1
        """,
        date=scope.date,
    )
    by_status = dict(counts.iter_rows())
    detail = ", ".join(f"{count:,} {_status_text(status)}" for status, count in by_status.items())
    tone: Tone = "bad" if by_status.keys() & {*_FAULTS} else "plain"
    return Headline(
        "Failures this day", f"{sum(by_status.values()):,}", detail or "none is stored", tone
    )


def _status_text(status: str) -> str:
    return status.replace("_", " ")


def _causes(scope: Scope, since: dt.date) -> Table:
    causes = scope.query(
        f"""
        SELECT status, family, count(*) AS rows, count(*) FILTER (date = $date) AS today,
            min(date) AS first, count(*) OVER () AS causes,
            unnest(arg_max(
                {{'error': error, 'problem': problem, 'config': config}}, (date, problem, config)
            ))
        FROM failures WHERE target = $target AND date BETWEEN $since AND $date
        GROUP BY status, family, regexp_replace(left(error, 200), {_ANY_NUMBER})
        ORDER BY list_position($faults, status) NULLS LAST, today DESC, rows DESC, family,
            min(error)
        LIMIT {_MAX_CAUSES}
        """,
        since=since,
        date=scope.date,
        faults=list(_FAULTS),
    )
    rows = [
        [
            badge(_status_text(row["status"]), "bad" if row["status"] in _FAULTS else "plain"),
            code(row["family"]),
            text(row["error"] or "No reason was given"),
            code(row["problem"], config_text(row["config"], row["problem"])),
            *(number(row["today"]), number(row["rows"]), number(str(row["first"]))),
        ]
        for row in causes.iter_rows(named=True)
    ]
    columns = ["Status", "Family", "Error", "Latest example", "This day", "In all", "Since"]
    caption = "Errors that differ only in their numbers count as one cause."
    total = max(causes["causes"], default=0)
    return Table("", columns, rows, caption + truncation_note(len(rows), total, "failures"))


def _quarantine(scope: Scope) -> Table:
    # A row may be quarantined for an unreadable target or date, so neither can be required.
    reasons = scope.query(
        f"""
        SELECT count(*) AS rows, count(*) OVER () AS reasons,
            sum(count(*)) OVER ()::BIGINT AS total,
            unnest(arg_max({{'reason': reason, 'source': source, 'line': line}}, (load_id, -line)))
        FROM quarantine WHERE coalesce(target, $target) = $target AND branch IS NULL
        GROUP BY regexp_replace(left(reason, 200), {_ANY_NUMBER})
        ORDER BY rows DESC, min(reason) LIMIT {_MAX_CAUSES}
        """
    )
    rows = [
        [
            text(row["reason"]),
            code(source_location(row["source"], row["line"])),
            number(row["rows"]),
        ]
        for row in reasons.iter_rows(named=True)
    ]
    caption = (
        f"{pluralise(max(reasons['total'], default=0), 'row')} of any date, from this target or "
        "an unknown one, failed validation. Nothing else on this page uses them."
    )
    caption += truncation_note(len(rows), max(reasons["reasons"], default=0), "quarantine")
    return Table("Quarantine", ["Reason", "Latest example", "Rows"], rows, caption)
