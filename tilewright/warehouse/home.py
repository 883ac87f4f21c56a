"""Where state lives."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tilewright.core.files import home_folder


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(home_folder())

    @property
    def database(self) -> Path:
        """A link to the newest snapshot."""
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
        """Locks, staged loads and the loader's own database. Nothing here needs a backup."""
        return self.root / "work"

    def run_folder(self, target: str, date: dt.date) -> Path:
        """A day's manifest and the runner's output."""
        return self.root / "runs" / target / str(date)

    def models(self, target: str) -> Path:
        return self.root / "models" / target

    def exports(self, target: str) -> Path:
        return self.root / "exports" / target

    def lock(self, name: str) -> Path:
        return self.work / f"{name}.lock"
