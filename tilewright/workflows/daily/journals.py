"""Validates a day's journals, the runner's output for each round, and stores them."""

import datetime as dt
import fcntl
import re
from contextlib import AbstractContextManager
from pathlib import Path

from tilewright.core.files import file_lock, stable_hash
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.formats.journal import read_journal
from tilewright.warehouse import queries, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import ImportOverrides, apply_overrides, validate_loads
from tilewright.warehouse.reading import connect_readonly


def timing_lock(home: Home, target: str, branch: str | None = None) -> AbstractContextManager[None]:
    """Return the lock that a run holds from its first round until its suspects are timed again."""
    name = f"branch-{stable_hash(branch)}-{target}" if branch else f"measuring-{target}"
    return file_lock(
        home.lock(name), lambda: log.info(f"Another run is timing {target}. Waiting...")
    )


def is_being_timed(home: Home, target: str) -> bool:
    """Return whether a run of the main history holds the target's `timing_lock`.

    The warehouse then has only part of that run, so retraining and alerts must wait.
    """
    try:
        with home.lock(f"measuring-{target}").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def run_folder(home: Home, target: str, date: dt.date, branch: str | None = None) -> Path:
    """Return the folder of a day's manifest and journals. Each branch has its own."""
    if not branch:
        return home.run_folder(target, date)
    name = f"{re.sub('[^A-Za-z0-9_-]', '_', branch)[:60]}-{stable_hash(branch)[:8]}"
    return home.root / "branches" / name / target / str(date)


def unstored_journals(
    home: Home, target: str, date: dt.date, branch: str | None = None
) -> list[Path]:
    """Return the day's journals that have rows which are not in the warehouse."""
    with connect_readonly(home) as connection:
        stored = queries.rows_by_source(connection, target, date)
    journals = sorted(run_folder(home, target, date, branch).glob("round-*.jsonl"))
    # A last line with no newline was cut short by a kill, and is timed again.
    return [path for path in journals if path.read_bytes().count(b"\n") > stored.get(str(path), 0)]


def store_journals(
    home: Home, target: Target, date: dt.date, branch: str | None = None
) -> list[str]:
    """Validate and store the day's unstored journals, and return why any was rejected.

    There is normally one, of the round that has just ended. An interrupted run may leave others.
    """
    if not (journals := unstored_journals(home, target.name, date, branch)):
        return []
    overrides, targets = ImportOverrides(branch=branch), {target.name: target}
    loads = validate_loads(
        [apply_overrides(read_journal(path), overrides, targets) for path in journals]
    )
    store.add_loads(home, (load.rows for load in loads if not load.rejection_reason))
    return [reason for load in loads if (reason := load.rejection_reason)]


def day_totals(home: Home, since: dt.datetime) -> dict[tuple[dt.date, str], dict[str, int]]:
    """Count the main history's rows of each date and target, and those that were added `since`."""
    kinds = ("timings", "failures", "quarantined")
    sums = (
        f"sum({kind}) AS {kind}, coalesce(sum({kind}) FILTER (loaded_at >= $1), 0) AS {kind}_added"
        for kind in kinds
    )
    query = f"SELECT date, target, {', '.join(sums)} FROM loads WHERE branch IS NULL GROUP BY ALL"
    with connect_readonly(home) as connection:
        cursor = connection.execute(query, [since])
        names = [column[0] for column in cursor.description[2:]]
        return {row[:2]: dict(zip(names, row[2:], strict=True)) for row in cursor.fetchall()}
