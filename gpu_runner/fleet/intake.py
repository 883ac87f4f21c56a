"""Brings rows that another process timed into a journal, each instance once."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tilewright.core.instances import Config, Instance
from tilewright.core.plans import Plan
from tilewright.core.progress import Progress
from tilewright.gpu_runner.journal import Journal, Row, open_journal


class Intake:
    def __init__(self, journal: Journal, missing: list[Instance], progress: Progress) -> None:
        self._journal, self._progress = journal, progress
        self.missing = {instance.key: instance for instance in missing}
        self.statuses: Counter[str] = Counter()

    def take(self, rows: Iterable[Row]) -> None:
        """Work that was given up for lost may yet come back, so the first row wins."""
        keyed = (((r["problem"], r["family"], Config.of(r["config"]).key), r) for r in rows)
        if new := [row for key, row in keyed if self.missing.pop(key, None)]:
            self._journal.append_rows(new)
            self.statuses.update(row["status"] for row in new)
            self._progress.advance(len(new))


@contextmanager
def open_intake(path: Path, plan: Plan, versions: Mapping[str, str]) -> Iterator[Intake]:
    with open_journal(path, plan, versions) as journal:
        missing = [instance for instance in plan.instances if not journal.holds(instance)]
        with Progress(f"Timing on {plan.target.name}", len(missing)) as progress:
            yield Intake(journal, missing, progress)


class Follower:
    """Reads a runner's output while it grows."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_rows(self) -> list[Row]:
        try:
            with self._path.open("rb") as file:  # NFS shows new data only to a new open
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return []
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        return [json.loads(line) for line in whole.splitlines()]
