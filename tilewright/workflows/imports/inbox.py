"""Finds the files of the inbox that are complete, and the options to import each with."""

import fnmatch
import os
import time
from collections.abc import Iterable
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.formats.file_listing import list_files
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.imports.truncated_files import ends_with_complete_line
from tilewright.workflows.project import Project

_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "~")
# How long a file must have been left alone. A writer that has paused may be in mid-line, where a
# number that is cut short still reads as a number.
_QUIET_S, _QUIET_IN_MID_LINE_S = 10, 120


def inbox_folder(project: Project) -> Path:
    if folder := project.settings.imports.inbox:
        return project.settings_folder / Path(folder).expanduser()
    return project.home.root / "inbox"


def settled_files(project: Project) -> dict[str, Path]:
    """Return the files that nobody is still writing, by a key that changes when the file does."""
    folder, found = inbox_folder(project), {}
    for path in list_files(folder, project.home.root) if folder.is_dir() else ():
        try:
            status = path.stat()
            quiet_s = time.time() - min(status.st_mtime, status.st_ctime)
            if not path.is_file() or path.name.endswith(_UNFINISHED) or not status.st_size:
                continue
            if quiet_s >= _QUIET_IN_MID_LINE_S or (
                quiet_s >= _QUIET_S and ends_with_complete_line(path)
            ):
                found[stable_hash(path, status.st_size, status.st_mtime_ns)] = path
        except (OSError, TilewrightError):
            continue  # it has just been moved away, or cannot be read yet
    return found


def inbox_imports(project: Project, paths: Iterable[Path]) -> list[ImportOptions]:
    """Group files by the first pattern of `[imports.tables]` that each matches, if any."""
    tables, folder = project.settings.imports.tables, inbox_folder(project)
    groups: dict[str | None, list[str]] = {}
    for path in paths:
        names = path.name, os.path.relpath(path, folder)
        pattern = next((pattern for pattern in tables if fnmatch.filter(names, pattern)), None)
        groups.setdefault(pattern, []).append(str(path))
    return [
        ImportOptions(group, **tables[pattern].model_dump()) if pattern else ImportOptions(group)
        for pattern, group in groups.items()
    ]
