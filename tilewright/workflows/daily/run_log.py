"""Records how each run ended and why, so that a failed night cannot look like a quiet one.

Each entry is a small file in `run_log/TARGET/`. Its writer keeps it locked while it says
"running", so an unlocked one of that kind belongs to a process that was killed.
"""

import datetime as dt
import fcntl
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write, atomic_write_text, format_header, read_document
from tilewright.warehouse.home import Home

RUN_LOG_VERSION = 1
_KEPT_ENTRIES = 100  # for each target
_MAX_CAUSE_LENGTH = 600

Outcome = Literal["running", "finished", "stopped", "failed", "killed"]


def _now() -> dt.datetime:
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


@dataclass
class RunEntry:
    """One run of a day, or one step of a training that did not succeed. Times are UTC."""

    target: str
    date: dt.date
    step: str  # the asset that it ended in, or "start"
    is_scheduled: bool = False
    is_training: bool = False
    outcome: Outcome = "running"
    cause: str = ""  # whole sentences; empty if it is running or finished
    started: dt.datetime = field(default_factory=_now)
    ended: dt.datetime | None = None

    def end(self, outcome: Outcome, cause: str = "") -> None:
        cause = " ".join(cause.split())
        if len(cause) > _MAX_CAUSE_LENGTH:
            cause = f"{cause[:_MAX_CAUSE_LENGTH]}..."
        self.outcome, self.cause, self.ended = outcome, cause, _now()

    def end_with(self, error: BaseException) -> None:
        activity = "Training" if self.is_training else "The run"
        if not isinstance(error, Exception):
            self.end("stopped", f"{activity} was interrupted. The same command goes on with it.")
            return
        cause = str(error) if isinstance(error, TilewrightError | OSError) else repr(error)
        self.end("failed", f"Training failed: {cause}" if self.is_training else cause)


def recent_runs(home: Home) -> dict[str, list[RunEntry]]:
    """Return each target's entries, the newest first. A training in progress is left out."""
    runs: dict[str, list[RunEntry]] = {}
    for _, entry in sorted(_read_entries(home), key=lambda item: item[1].started, reverse=True):
        if not (entry.is_training and entry.outcome == "running"):
            runs.setdefault(entry.target, []).append(entry)
    return runs


def close_killed_runs(home: Home) -> None:
    """Save the outcome of each run that is found to have been killed."""
    for path, entry in _read_entries(home):
        if entry.outcome == "killed" and not entry.ended:
            atomic_write_text(path, _to_json(replace(entry, ended=_now())))


def last_failure_time(home: Home) -> float:
    """Return the timestamp at which a failure or a kill was last saved, or 0."""
    ends = (e.ended for _, e in _read_entries(home) if e.outcome in ("failed", "killed"))
    return max((end.replace(tzinfo=dt.UTC).timestamp() for end in ends if end), default=0)


def record_failed_start(home: Home, target: str | None, date: dt.date, error: Exception) -> bool:
    """Record a run that failed before its first step, and return whether it was recorded.

    That needs a target that has been run before, so that a first try with a typo writes nothing.
    With no `target`, it is the only such one.
    """
    known = [folder.name for folder in home.root.glob("runs/*")]
    known += [folder.name for folder in home.root.glob("run_log/*") if folder.name not in known]
    if (name := target or (known[0] if len(known) == 1 else "")) not in known:
        return False
    (entry := RunEntry(name, date, "start")).end_with(error)
    with suppress(OSError):
        save_entry(home, entry)
    return True


@contextmanager
def recording(home: Home, entry: RunEntry) -> Iterator[RunEntry]:
    """Show the entry as running during the block, and save its outcome or the block's exception.

    If the block succeeds and calls no `end`, a later step reports the run and nothing is kept.
    """
    path = _path(home, entry)
    with ExitStack() as stack:
        with atomic_write(path) as temporary:
            file = stack.enter_context(temporary.open("w", encoding="utf-8"))
            fcntl.flock(file, fcntl.LOCK_EX)
            print(_to_json(entry), end="", file=file, flush=True)
        try:
            yield entry
        except BaseException as error:
            entry.end_with(error)
            with suppress(OSError):  # on a full disk, the first error is the one to report
                save_entry(home, entry)
            raise
        if entry.ended:
            save_entry(home, entry)
        else:
            path.unlink(missing_ok=True)


def save_entry(home: Home, entry: RunEntry) -> None:
    """Save an entry that has ended, and remove the target's oldest ones."""
    atomic_write_text(path := _path(home, entry), _to_json(entry))
    for old in sorted(path.parent.glob("run-*.json"))[:-_KEPT_ENTRIES]:
        old.unlink(missing_ok=True)


def _path(home: Home, entry: RunEntry) -> Path:
    """Return the entry's file. A training step has only one, so that its success clears it."""
    name = f"train-{entry.step}" if entry.is_training else f"run-{entry.started:%Y%m%dT%H%M%S%f}"
    return home.root / "run_log" / entry.target / f"{name}.json"


def _to_json(entry: RunEntry) -> str:
    document = format_header("run-log", RUN_LOG_VERSION) | asdict(entry)
    return json.dumps(document, indent=1, default=str) + "\n"


def _read_entries(home: Home) -> Iterator[tuple[Path, RunEntry]]:
    """Yield each file with its entry. One that is damaged or has just been removed is skipped."""
    for path in home.root.glob("run_log/*/*.json"):
        with suppress(TilewrightError, OSError, KeyError, TypeError, ValueError):
            # The lock is tested first, since a run that ends replaces its file and then unlocks.
            is_alive = _is_locked(path)
            fields = read_document(path, "run-log", RUN_LOG_VERSION)
            del fields["format"], fields["format_version"]
            fields["date"] = dt.date.fromisoformat(fields["date"])
            for name in ("started", "ended"):
                fields[name] = fields[name] and dt.datetime.fromisoformat(fields[name])
            entry = RunEntry(**fields)
            if entry.outcome == "running" and not is_alive:
                entry.outcome = "killed"
                entry.cause = (
                    f"Its process died in the step {entry.step}, by a kill, a power cut or a lack "
                    "of memory. The same command goes on from there."
                )
            yield path, entry


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
