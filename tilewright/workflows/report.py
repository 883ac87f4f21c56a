"""Writes the HTML report for a home, with the outcome of each target's last run."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, file_lock
from tilewright.core.log import format_duration, log
from tilewright.report.blocks import Note, Tone
from tilewright.report.page import build_tab, render_page
from tilewright.warehouse import record
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.run_log import RunEntry, recent_runs
from tilewright.workflows.project import Project
from tilewright.workflows.settings import ScheduleSettings

REPORT_NAME = "report.html"

_RECENT_RUNS = 10  # if the schedule started none of a target's last runs, it is taken to be off
_START_ALLOWANCE = dt.timedelta(hours=1)  # how late a scheduled run may start
_OUTCOMES: dict[str, tuple[str, Tone]] = {
    "finished": ("finished", "plain"),
    "running": ("was still going when this page was written", "warn"),
    "stopped": ("stopped before it was done", "warn"),
    "failed": ("failed", "bad"),
    "killed": ("was killed", "bad"),
}


def write_report(
    project: Project,
    output: Path | None = None,
    target: str | None = None,
    date: dt.date | None = None,
) -> Path:
    """Write the report for one target or all to `output`, or else the home; return its path."""
    targets, runs = project.stored_targets(), recent_runs(project.home)
    names = {*targets, *runs}
    if target:
        name = target if target in names else project.target(target).name
        if name not in names:
            advice = f"Give one of {', '.join(sorted(names))}" if names else "Leave out --target"
            raise TilewrightError(f"{name} has no results in {project.home.root}. {advice}.")
        names = {name}
    path = _destination(output) if output else project.home.root / REPORT_NAME
    schedule, scheduled_targets = _schedule(project)
    # The schedule dates a run in its own time zone, which may be ahead of this machine's.
    today = max(dt.date.today(), dt.datetime.now(ZoneInfo(schedule.timezone)).date())
    shown = [targets[name] for name in sorted(names & targets.keys())]
    with connect_readonly(project.home) as connection:
        tabs = [build_tab(connection, stored, date, today) for stored in shown]
    notes = {}
    for name in sorted(names if target else names | scheduled_targets):
        entries = runs.get(name, [])
        notes[name] = _run_notes(entries)
        if name in scheduled_targets or any(run.is_scheduled for run in entries[:_RECENT_RUNS]):
            notes[name].append(_overdue_note(name, _last_active(project, name, entries), schedule))
    # The page opens on the first tab.
    tabs.sort(key=lambda tab: (tab.latest <= today, tab.latest, tab.timings), reverse=True)
    try:
        atomic_write_text(path, render_page(tabs, record.utc_now(), notes))
    except OSError as error:
        raise TilewrightError(
            f"Cannot write {path}: {error.strerror}. Give another place with -o."
        ) from error
    return path


def refresh_report(project: Project) -> Path:
    """Rewrite the home's report under a lock, so that a slow writer cannot replace a newer page."""
    with file_lock(project.home.lock("report")):
        return write_report(project)


def update_report(project: Project, create: bool = False) -> None:
    """Rewrite the home's report after a change, if it exists or `create` is true.

    A failure is only logged, so that it cannot hide the outcome of the change itself.
    """
    path = project.home.root / REPORT_NAME
    try:
        if create or path.exists():
            refresh_report(project)
    except Exception as error:
        log.warning(f"The report could not be written again. {error}")
        # The old page would look as if all were well, so replace it with one of the runs alone.
        with suppress(OSError), file_lock(project.home.lock("report")):
            notes = {name: _run_notes(runs) for name, runs in recent_runs(project.home).items()}
            atomic_write_text(path, render_page([], record.utc_now(), notes, str(error)))


def _destination(output: Path) -> Path:
    if output.is_dir() or not (output.suffix or output.exists()):
        return output / REPORT_NAME
    if output.suffix.lower() not in (".html", ".htm"):  # so that a typo cannot overwrite other work
        raise TilewrightError(f"The report is HTML, and {output} is not. End its name in .html.")
    return output


def _schedule(project: Project) -> tuple[ScheduleSettings, set[str]]:
    """Return the schedule and the targets that it names. Bad settings must not stop the report."""
    try:
        schedule = project.settings.schedule
        return schedule, {project.target(name).name for name in schedule.targets}
    except TilewrightError as error:
        log.warning(f"The report assumes the default schedule. {error}")
        return ScheduleSettings(), set()


def _run_notes(entries: Sequence[RunEntry]) -> list[Note]:
    """Describe the last run, a scheduled run that is still undone, and a failed training."""
    runs = [entry for entry in entries if not entry.is_training]
    shown = runs[:1]
    # A run of another day, such as a backfill, must not hide a failed night.
    night = next((run for run in runs if run.is_scheduled), None)
    if night and night.date != runs[0].date:
        last_attempt = next(run for run in runs if run.date == night.date)
        if last_attempt.outcome != "finished":
            shown.append(last_attempt)
    shown += [entry for entry in entries if entry.is_training][:1]
    return [_run_note(entry) for entry in shown]


def _run_note(entry: RunEntry) -> Note:
    outcome, tone = _OUTCOMES[entry.outcome]
    subject = f"The {'scheduled ' * entry.is_scheduled}run of {entry.date}"
    if entry.is_training:
        subject = "The last training"
    details = f"It started at {entry.started:%Y-%m-%d %H:%M} UTC"
    if entry.ended and entry.outcome != "killed":  # a kill is noticed only later
        details += f" and ran for {format_duration((entry.ended - entry.started).total_seconds())}"
    command = f"tilewright train --target {entry.target}" if entry.is_training else ""
    title = f"{subject} on {entry.target} {outcome}."
    return Note(f"{entry.cause} {details}.".strip(), command, tone, title)


def _last_active(project: Project, target: str, entries: Sequence[RunEntry]) -> dt.datetime:
    """Return when the target last ran; if never, when the settings or its results last changed."""
    if starts := [entry.started for entry in entries if not entry.is_training]:
        return max(starts).replace(tzinfo=dt.UTC)
    with connect_readonly(project.home) as connection:
        query = "SELECT epoch(max(loaded_at)) FROM loads WHERE target = ? AND branch IS NULL"
        [(loaded_s,)] = connection.execute(query, [target]).fetchall()
    configured_s = project.settings_path.stat().st_mtime if project.settings_path else 0
    return dt.datetime.fromtimestamp(max(loaded_s or 0, configured_s), dt.UTC)


def _overdue_note(target: str, last_active: dt.datetime, schedule: ScheduleSettings) -> Note:
    """Return a note that appears once the next scheduled run is overdue.

    The browser decides when, because a schedule that has stopped cannot rewrite the page.
    """
    local = last_active.astimezone(ZoneInfo(schedule.timezone))
    due = local.replace(hour=schedule.hour, minute=0, second=0, microsecond=0)
    if due <= local:
        due += dt.timedelta(days=1)
    title = f"No run on {target} is recorded since one was due, at {due:%Y-%m-%d %H:%M %Z}."
    advice = "Unless this page is an old copy, check that the schedule is on and its daemon runs:"
    overdue_at = (due.astimezone(dt.UTC) + _START_ALLOWANCE).replace(tzinfo=None)
    return Note(advice, "tilewright ui", "warn", title, overdue_at)
