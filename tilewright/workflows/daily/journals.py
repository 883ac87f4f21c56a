"""Validates a day's journals, the runner's output for each round, and stores them."""

import datetime as dt
import fcntl
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path

from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.formats.journal import read_journal
from tilewright.warehouse import queries, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import ImportOverrides, apply_overrides, validate_loads
from tilewright.warehouse.reading import connect_readonly


def timing_lock(home: Home, target: str) -> AbstractContextManager[None]:
    """Return the lock that a run holds from its first round until its suspects are timed again."""
    return file_lock(
        home.lock(f"measuring-{target}"),
        lambda: log.info(f"Another run is timing {target}. Waiting..."),
    )


def is_being_timed(home: Home, target: str) -> bool:
    """Return whether a run holds the target's `timing_lock`.

    The warehouse then has only part of that run, so retraining and alerts must wait.
    """
    try:
        with home.lock(f"measuring-{target}").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def count_rows(journal: Path) -> int:
    """Count a journal's complete lines. A kill can leave a partial one, which is timed again."""
    return journal.read_bytes().count(b"\n") if journal.exists() else 0


def unstored_journals(home: Home, target: str, date: dt.date) -> list[Path]:
    """Return the day's journals that have rows which are not in the warehouse."""
    with connect_readonly(home) as connection:
        stored = queries.rows_by_source(connection, target, date)
    journals = sorted(home.run_folder(target, date).glob("round-*.jsonl"))
    return [path for path in journals if count_rows(path) > stored.get(str(path), 0)]


def store_journals(home: Home, target: Target, date: dt.date) -> list[str]:
    """Validate and store the day's unstored journals, and return why any was rejected.

    There is normally one, of the round that has just ended. An interrupted run may leave others.
    """
    if not (journals := unstored_journals(home, target.name, date)):
        return []
    overrides, targets = ImportOverrides(), {target.name: target}
    loads = validate_loads(
        [apply_overrides(read_journal(path), overrides, targets) for path in journals]
    )
    store.add_loads(home, (load.rows for load in loads if not load.rejection_reason))
    return [reason for load in loads if (reason := load.rejection_reason)]


def stored_counts(home: Home, target: str, date: dt.date) -> dict[str, int]:
    """Count the day's timings, failures and quarantined rows in the warehouse."""
    with connect_readonly(home) as connection:
        statuses = Counter(queries.day_outcomes(connection, target, date)["status"])
    timings, quarantined = statuses.pop("ok", 0), statuses.pop("quarantined", 0)
    return {"timings": timings, "failures": statuses.total(), "quarantined": quarantined}
