"""A home with its settings, and the targets and families that they define."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.files import find_settings_file
from tilewright.core.log import log
from tilewright.core.targets import (
    BUILT_IN_TARGETS,
    LATER_MODELS,
    Target,
    find_target,
    identify_target,
    new_target,
    target_of_device,
)
from tilewright.formats.path_metadata import model_from_path
from tilewright.warehouse import queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly

if TYPE_CHECKING:
    from tilewright.gpu_runner.family_registry import FamilyRegistry
    from tilewright.workflows.settings import Settings


@dataclass(frozen=True)
class Project:
    """The settings are read on first use, so that a query or a pick does not import Pydantic."""

    home: Home
    settings_path: Path | None
    settings_folder: Path  # paths in the settings are relative to this

    @classmethod
    def open(cls, home: Home | None = None) -> Self:
        home = home or Home.from_environment()
        if home.root.exists() and not home.root.is_dir():
            raise TilewrightError(f"{home.root} is a file. A home (TILEWRIGHT_HOME) is a folder.")
        path = find_file(home, "tilewright.toml")
        return cls(home, path, path.parent if path else Path.cwd())

    @cached_property
    def _configuration(self) -> "tuple[Settings, FamilyRegistry]":
        from tilewright.workflows.settings import read_settings

        return read_settings(self.settings_path)

    @property
    def settings(self) -> "Settings":
        return self._configuration[0]

    @property
    def families(self) -> "FamilyRegistry":
        return self._configuration[1]

    def stored_targets(self) -> dict[str, Target]:
        with connect_readonly(self.home) as connection:
            return queries.stored_targets(connection)

    def known_targets(self) -> dict[str, Target]:
        """Return the targets of the settings, the built-in ones and then the stored ones.

        Of two that fit a device, the first wins. A target keeps the models that it has rows of:
        older releases stored an H200's under h100.
        """
        with connect_readonly(self.home) as connection:
            stored, devices = queries.stored_targets(connection), queries.stored_devices(connection)
            sources = queries.sources_of_unnamed_devices(connection)

        def with_devices(target: Target) -> Target:
            in_paths = filter(None, map(model_from_path, sources.get(target.name, ())))
            return target.with_devices([*devices.get(target.name, ()), *sorted(set(in_paths))])

        others = (target for name, target in stored.items() if name not in BUILT_IN_TARGETS)
        known = {t.name: with_devices(t) for t in (*BUILT_IN_TARGETS.values(), *others)}
        configured = {
            name: with_devices(new_target(name, entry.arch.lower(), entry.cu_count))
            if entry.arch and entry.cu_count
            else find_target(name, known)
            for name, entry in self.settings.targets.items()
        }
        return configured | {name: t for name, t in known.items() if name not in configured}

    def target(self, name: str) -> Target:
        target = find_target(name, self.known_targets())
        if target.name == name and self._may_hold_any_model(name):
            return replace(target, models=())
        return target

    def _may_hold_any_model(self, name: str) -> bool:
        """Return whether an older release stored rows under a target without naming their model."""
        with connect_readonly(self.home) as connection:
            return name in queries.sources_of_unnamed_devices(connection)

    def local_target(self) -> Target:
        from tilewright.gpu_runner.devices import local_device

        device, gpu_errors = local_device()
        for reason in gpu_errors:
            log.info(f"Using the CPU, though this machine seems to have a GPU. {reason}")
        return target_of_device(device.name, device.arch, device.cu_count, self.known_targets())

    def target_with_results(self, name: str | None) -> Target:
        """Return the target as its rows describe it; with no name, the only one that has rows."""
        stored = self.stored_targets()
        if name is None and len(stored) == 1:
            return next(iter(stored.values()))
        if name is None and stored:
            raise TilewrightError(f"Give --target: one of {', '.join(sorted(stored))}.")
        found = name
        if name is not None and name not in stored:
            found = (target := self.target(name)).name
            shared = identify_target(target.arch, target.cu_count).name
            if found in LATER_MODELS - stored.keys() and self._may_hold_any_model(shared):
                log.info(f"{found} has no results. Using {shared}, which it was once a part of.")
                found = shared
        if found not in stored:
            raise TilewrightError(
                f"There are no results{f' for {found}' if found else ''} in {self.home.root}, so "
                "nothing is trained. Get some with `tilewright run` or `tilewright import`."
                + f" These have some: {', '.join(sorted(stored))}."
                * bool(stored)
            )
        return stored[found]


def find_file(home: Home, name: str) -> Path | None:
    return find_settings_file(home.root, name)
