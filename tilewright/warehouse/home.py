"""Names the files and folders of the home, where Tilewright keeps all its state."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tilewright.core.files import home_folder

MAIN_BRANCH = "main"


def branch_or_none(name: str | None) -> str | None:
    """Return a `--branch` value as it is stored: None for the main history."""
    return None if name in (None, "", MAIN_BRANCH) else name


@dataclass(frozen=True)
class Home:
    """Gives the paths in one home."""

    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        """Return the home in `$TILEWRIGHT_HOME`, or else `.tilewright/` in the current folder."""
        return cls(home_folder())

    @property
    def database(self) -> Path:
        """Return the link to the newest snapshot."""
        return self.root / "results.duckdb"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    @property
    def record(self) -> Path:
        return self.root / "record"

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    @property
    def work(self) -> Path:
        """Return the folder of locks, staged loads and draft databases. It needs no backup."""
        return self.root / "work"

    def run_folder(self, target: str, date: dt.date) -> Path:
        """Return the folder of a day's manifest and the runner's output."""
        return self.root / "runs" / target / str(date)

    def models(self, target: str) -> Path:
        return self.root / "models" / target

    def exports(self, target: str) -> Path:
        return self.root / "exports" / target

    def lock(self, name: str) -> Path:
        return self.work / f"{name}.lock"

    def partial_files(self) -> Iterator[Path]:
        """Yield the temporary files of writes in progress, and of writes that were killed."""
        for folder in ("", "record/*/", "runs/**/", "models/*/", "exports/**/", "work/**/"):
            yield from self.root.glob(f"{folder}.*.part")
