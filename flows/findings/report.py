"""Writes the HTML report of a home."""

import datetime as dt
from pathlib import Path

from flows.workspace import Workspace
from reporting.page import gather, render
from warehouse import record
from warehouse.reading import reading
from workloads.errors import TilewrightError
from workloads.files import locked, write_text

REPORT_NAME = "report.html"


def write_report(
    workspace: Workspace,
    output: Path | None = None,
    target: str | None = None,
    date: dt.date | None = None,
) -> Path:
    """Write the page, for one target or for all, to a file or a folder. The default is the home."""
    targets = workspace.stored_targets()
    if target:
        name = workspace.target(target).name
        if name not in targets:
            cure = f"Give one of {', '.join(sorted(targets))}" if targets else "Leave out --target"
            raise TilewrightError(f"{name} has no results in {workspace.home.root}. {cure}.")
        targets = {name: targets[name]}
    path = _destination(output) if output else workspace.home.root / REPORT_NAME
    with reading(workspace.home) as connection:
        tabs = [gather(connection, targets[name], date) for name in sorted(targets)]
    tabs.sort(
        key=lambda tab: (tab.latest, tab.timings), reverse=True
    )  # the page opens on the first
    try:
        write_text(path, render(tabs, record.now()))
    except OSError as error:
        raise TilewrightError(
            f"Cannot write {path}: {error.strerror}. Give another place with -o."
        ) from error
    return path


def refresh_report(workspace: Workspace) -> Path:
    """One writer at a time, so that a slow one cannot replace the page with an older view."""
    with locked(workspace.home.lock("report")):
        return write_report(workspace)


def _destination(output: Path) -> Path:
    if output.is_dir() or not (output.suffix or output.exists()):
        return output / REPORT_NAME
    if output.suffix.lower() not in (".html", ".htm"):  # so that a slip cannot replace other work
        raise TilewrightError(f"The report is HTML, and {output} is not. End its name in .html.")
    return output
