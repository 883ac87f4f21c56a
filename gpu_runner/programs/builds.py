"""A program's build command, as a job. One call builds all of a round's new configs."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock, format_header, stable_hash
from tilewright.core.status import Status
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.processes.child import describe_exit
from tilewright.gpu_runner.processes.compile_pool import BatchedBuildJob
from tilewright.gpu_runner.programs import commands
from tilewright.gpu_runner.programs.expressions import fill_template, placeholders_in

CONFIGS_VERSION = 1

_MARKERS_FOLDER = ".built"
_BATCH_PLACEHOLDERS = {"arch", "build_dir", "configs"}


class _BuildCrashed(CannotRun):
    status = Status.CRASHED


@dataclass(frozen=True)
class ConfigBuild:
    """One config to build."""

    name: str
    values: Mapping[str, Any] = field(compare=False)
    program: Path = field(compare=False)
    is_its_own: bool = field(compare=False)  # whether no other config has this program

    def state(self) -> str | None:
        """Changes if another version's build replaces the program. None if there is none."""
        if not self.program.is_file():
            return None
        status = self.program.stat()
        return f"{status.st_size} {status.st_mtime_ns}" if self.is_its_own else "built"


@dataclass(frozen=True)
class ProgramBuild(BatchedBuildJob):
    build_dir: Path  # of one family, version and architecture
    wanted: tuple[ConfigBuild, ...]
    command: tuple[str, ...]
    folder: Path
    arch: str
    spellings: Mapping[str, Mapping[str, str]] = field(compare=False)

    @property
    def batch(self) -> str:
        return str(self.build_dir)

    @property
    def has_ever_worked(self) -> bool:
        return (self.build_dir / _MARKERS_FOLDER).exists()

    def joined(self, jobs: Sequence[Self]) -> Self:
        return replace(self, wanted=tuple(one for job in jobs for one in job.wanted))

    def is_built(self) -> bool:
        return all(map(self._has, self.wanted))

    def run(self) -> None:
        # Two builds in one tree would spoil each other's files.
        with file_lock(cache_folder() / "programs" / f"{stable_hash(self.folder)}.lock"):
            if new := [one for one in self.wanted if not self._has(one)]:
                self._build(new)

    def _build(self, new: Sequence[ConfigBuild]) -> None:
        self.build_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", suffix=".json", encoding="utf-8") as listing:
            configs = [{"name": one.name, **one.values} for one in new]
            head = {**format_header("configs", CONFIGS_VERSION), "arch": self.arch}
            json.dump({**head, "configs": configs}, listing, indent=1)
            listing.flush()
            try:
                printout = commands.run(self._arguments(configs, listing.name), self.folder)
            except OSError as error:
                cause = commands.why_not_started(error)
                raise TilewrightError(f"{cause}. Mend `build` in tilewright.toml.") from error
        if printout.code:
            cause = printout.explaining(f"the build ended with {describe_exit(printout.code)}")
            raise (_BuildCrashed if printout.code < 0 else CannotRun)(cause)
        for one in new:
            if state := one.state():
                self._mark(one).parent.mkdir(exist_ok=True)
                self._mark(one).write_text(state)
        for one in new:
            if not one.state():
                raise CannotRun(printout.explaining(f"the build left no {one.program}"))

    def _arguments(self, configs: Sequence[Mapping[str, Any]], listing: str) -> list[str]:
        """An argument that says anything of a config is repeated for each config."""
        shared = {"arch": self.arch, "build_dir": self.build_dir, "configs": listing}
        return [
            fill_template(template, {**shared, **config}, self.spellings)
            for template in self.command
            for config in (
                configs if placeholders_in([template]) - _BATCH_PLACEHOLDERS else configs[:1]
            )
        ]

    def _mark(self, one: ConfigBuild) -> Path:
        return self.build_dir / _MARKERS_FOLDER / stable_hash(one.name)

    def _has(self, one: ConfigBuild) -> bool:
        return self._mark(one).exists() and self._mark(one).read_text() == one.state()
