"""Writes the HTML report for a home."""

import datetime as dt
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, file_lock
from tilewright.core.log import log
from tilewright.report.page import build_tab, render_page
from tilewright.warehouse import record
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project

REPORT_NAME = "report.html"


def write_report(
    project: Project,
    output: Path | None = None,
    target: str | None = None,
    date: dt.date | None = None,
) -> Path:
    """Write the report for one target or all to `output`, or else the home; return its path."""
    targets = project.stored_targets()
    if target:
        name = project.target(target).name
        if name not in targets:
            advice = (
                f"Give one of {', '.join(sorted(targets))}" if targets else "Leave out --target"
            )
            raise TilewrightError(f"{name} has no results in {project.home.root}. {advice}.")
        targets = {name: targets[name]}
    path = _destination(output) if output else project.home.root / REPORT_NAME
    with connect_readonly(project.home) as connection:
        tabs = [build_tab(connection, targets[name], date) for name in sorted(targets)]
    # The page opens on the first tab.
    tabs.sort(key=lambda tab: (tab.latest, tab.timings), reverse=True)
    try:
        atomic_write_text(path, render_page(tabs, record.utc_now(), {}))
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
    try:
        if create or (project.home.root / REPORT_NAME).exists():
            refresh_report(project)
    except Exception as error:
        log.warning(f"The report is out of date, since it could not be written again. {error}")


def _destination(output: Path) -> Path:
    if output.is_dir() or not (output.suffix or output.exists()):
        return output / REPORT_NAME
    if output.suffix.lower() not in (".html", ".htm"):  # so that a typo cannot overwrite other work
        raise TilewrightError(f"The report is HTML, and {output} is not. End its name in .html.")
    return output
