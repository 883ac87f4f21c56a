"""Works out what a range of dates still lacks."""

import datetime as dt
import fcntl
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path, PurePath

from tilewright.core.files import stable_hash
from tilewright.core.targets import Target
from tilewright.formats.sources import source_label
from tilewright.warehouse import queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.resolve import RunOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.imports.withdraw import stored_loads
from tilewright.workflows.project import Project

_FILES_A_RUN = 250  # the most that a kill can cost


@contextmanager
def backfill_lock(home: Home) -> Iterator[None]:
    """Says that a backfill is under way, for as long as this process lives."""
    home.work.mkdir(parents=True, exist_ok=True)
    with home.lock("backfill").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_backfilling(home: Home) -> bool:
    try:
        with home.lock("backfill").open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def filled_days(home: Home, first: dt.date, last: dt.date) -> set[tuple[str, dt.date]]:
    """Each target and date of the range that has results."""
    loads = stored_loads(home)
    wanted = loads["date"].is_between(first, last) & (loads["timings"] + loads["failures"] > 0)
    return set(loads.filter(wanted).select("target", "date").iter_rows())


def days_to_time(
    project: Project, target: Target, first: dt.date, last: dt.date, request: RunOptions
) -> list[dt.date]:
    """The days that have no results, and those that this request began and did not finish."""
    filled = filled_days(project.home, first, last)

    def is_missing(date: dt.date) -> bool:
        if (target.name, date) not in filled:
            return True
        if not project.home.run_folder(target.name, date).exists():
            return False
        day = DailyRun(project, target, date, request, local=True)
        return bool(day.unstored() or (day.rounds() and day.next_plan()))

    dates = (first + dt.timedelta(days) for days in range((last - first).days + 1))
    return list(filter(is_missing, dates))


def untrained_targets(home: Home) -> set[str]:
    with connect_readonly(home) as connection:
        return set(queries.untrained_loads(connection))


class ArchiveBackfill:
    """The files under `request.paths`. A mark in `work/` says that one was taken as it now is."""

    def __init__(self, project: Project, request: ImportOptions) -> None:
        self._request, self._marks = request, project.home.work / "backfilled"
        flags = asdict(replace(request, paths=[]))
        self._keys = {
            str(path): stable_hash(_state(path), flags) for path in request.files(project)
        }
        sources = map(PurePath, stored_loads(project.home)["source"].unique())
        stored = {str(path) for source in sources for path in (source, *source.parents)}
        self.done = [
            path
            for path, key in self._keys.items()
            if source_label(Path(path)) in stored and (self._marks / key).exists()
        ]

    def imports(self, jobs: int) -> list[ImportOptions]:
        """The files that are not done, shared among at least `jobs` imports."""
        paths = sorted(self._keys.keys() - set(self.done))
        size = max(1, min(_FILES_A_RUN, math.ceil(len(paths) / jobs)))
        return [
            replace(self._request, paths=paths[start : start + size])
            for start in range(0, len(paths), size)
        ]

    def mark_done(self, paths: Sequence[str], refusals: Sequence[str]) -> None:
        self._marks.mkdir(parents=True, exist_ok=True)
        for path in paths:
            if not any(path in refusal for refusal in refusals):
                (self._marks / self._keys[path]).touch()


def _state(path: Path) -> tuple[object, ...]:
    status = path.stat() if path.exists() else path.lstat()
    return source_label(path), status.st_size, status.st_mtime_ns
