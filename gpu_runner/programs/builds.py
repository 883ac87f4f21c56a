"""Runs a program's build command, once for all of a round's new configs."""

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
    """One config to build, and the program file that its build makes."""

    name: str
    values: Mapping[str, Any] = field(compare=False)
    program: Path = field(compare=False)
    is_exclusive: bool = field(compare=False)  # whether no other config shares the file

    def file_state(self) -> str | None:
        """Return a value that changes if another build replaces the file, or None with no file."""
        if not self.program.is_file():
            return None
        status = self.program.stat()
        return f"{status.st_size} {status.st_mtime_ns}" if self.is_exclusive else "built"


@dataclass(frozen=True)
class ProgramBuild(BatchedBuildJob):
    """A build job for some configs. A marker file in `build_dir` records each that is built."""

    build_dir: Path  # of one family, version and architecture
    configs: tuple[ConfigBuild, ...]
    command: tuple[str, ...]
    folder: Path
    arch: str
    spellings: Mapping[str, Mapping[str, str]] = field(compare=False)

    @property
    def batch_key(self) -> str:
        return str(self.build_dir)

    @property
    def has_ever_built(self) -> bool:
        return (self.build_dir / _MARKERS_FOLDER).exists()

    def merged(self, jobs: Sequence[Self]) -> Self:
        return replace(self, configs=tuple(config for job in jobs for config in job.configs))

    def is_built(self) -> bool:
        return all(map(self._is_current, self.configs))

    def run(self) -> None:
        # Two builds in one tree would overwrite each other's files.
        with file_lock(cache_folder() / "programs" / f"{stable_hash(self.folder)}.lock"):
            if new := [config for config in self.configs if not self._is_current(config)]:
                self._build(new)

    def _build(self, new: Sequence[ConfigBuild]) -> None:
        self.build_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", suffix=".json", encoding="utf-8") as listing:
            records = [{"name": config.name, **config.values} for config in new]
            header = {**format_header("configs", CONFIGS_VERSION), "arch": self.arch}
            json.dump({**header, "configs": records}, listing, indent=1)
            listing.flush()
            try:
                output = commands.run(self._arguments(records, listing.name), self.folder)
            except OSError as error:
                cause = commands.why_not_started(error)
                raise TilewrightError(f"{cause}. Fix `build` in tilewright.toml.") from error
        if output.code:
            cause = output.explain(f"the build ended with {describe_exit(output.code)}")
            raise (_BuildCrashed if output.code < 0 else CannotRun)(cause)
        for config in new:
            if file_state := config.file_state():
                self._marker(config).parent.mkdir(exist_ok=True)
                self._marker(config).write_text(file_state)
        for config in new:
            if not config.file_state():
                raise CannotRun(output.explain(f"the build left no {config.program}"))

    def _arguments(self, configs: Sequence[Mapping[str, Any]], listing: str) -> list[str]:
        """Fill the command. An argument that names a config's value is repeated for each."""
        shared = {"arch": self.arch, "build_dir": self.build_dir, "configs": listing}
        return [
            fill_template(template, {**shared, **config}, self.spellings)
            for template in self.command
            for config in (
                configs
                if placeholders_in([template], configs[0]) - _BATCH_PLACEHOLDERS
                else configs[:1]
            )
        ]

    def _marker(self, config: ConfigBuild) -> Path:
        return self.build_dir / _MARKERS_FOLDER / stable_hash(config.name)

    def _is_current(self, config: ConfigBuild) -> bool:
        marker = self._marker(config)
        return marker.exists() and marker.read_text() == config.file_state()
