"""Finds the days and the archived files that a backfill has still to do."""

import datetime as dt
import fcntl
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath

from tilewright.core.files import stable_hash
from tilewright.core.targets import Target
from tilewright.formats.sources import source_label
from tilewright.warehouse import queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.measure import is_unfinished
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.imports.withdraw import stored_loads
from tilewright.workflows.project import Project

_FILES_PER_RUN = 250  # a kill loses at most this much work


@contextmanager
def backfill_lock(home: Home) -> Iterator[None]:
    """Hold a lock that tells the retraining sensor that a backfill is under way."""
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
    """Return each target and date of the range that has results."""
    loads = stored_loads(home)
    wanted = loads["date"].is_between(first, last) & (loads["timings"] + loads["failures"] > 0)
    return set(loads.filter(wanted).select("target", "date").iter_rows())


def days_to_time(
    project: Project, target: Target, first: dt.date, last: dt.date, options: RunOptions
) -> list[dt.date]:
    """Return the days that have no results, and those that this run began and did not finish."""
    filled = filled_days(project.home, first, last)
    run = cache(lambda: DailyRun(project, target, first, options, local=True))

    def is_missing(date: dt.date) -> bool:
        if (target.name, date) not in filled:
            return True
        if not project.home.run_folder(target.name, date).exists():
            return False
        return is_unfinished(run().on_date(date))

    dates = (first + dt.timedelta(days) for days in range((last - first).days + 1))
    return list(filter(is_missing, dates))


def untrained_targets(home: Home) -> set[str]:
    with connect_readonly(home) as connection:
        return set(queries.untrained_loads(connection))


class ArchiveBackfill:
    """The files of an archive. A marker in `work/` records each one that is imported.

    The marker is named by the file's size and time, so a file that changes is imported again.
    """

    def __init__(self, project: Project, options: ImportOptions) -> None:
        self._options, self._marks = options, project.home.work / "backfilled"
        self._keys = {
            str(path): stable_hash(_state(path), options.flags) for path in options.files(project)
        }
        sources = map(PurePath, stored_loads(project.home)["source"].unique())
        stored = {str(path) for source in sources for path in (source, *source.parents)}
        self.done = [
            path
            for path, key in self._keys.items()
            if source_label(Path(path)) in stored and (self._marks / key).exists()
        ]

    def imports(self, jobs: int) -> list[ImportOptions]:
        """Divide the files that are not done among at least `jobs` imports."""
        paths = sorted(self._keys.keys() - set(self.done))
        size = max(1, min(_FILES_PER_RUN, math.ceil(len(paths) / jobs)))
        return [
            replace(self._options, paths=paths[start : start + size])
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
