"""A home and its settings: all that a command or an asset needs to know of where it is."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from tilewright.core.errors import TilewrightError
from tilewright.core.files import find_settings_file
from tilewright.core.log import log
from tilewright.core.targets import BUILT_IN_TARGETS, Target, find_target, identify_target
from tilewright.gpu_runner.devices import local_device
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.warehouse import queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.settings import SETTINGS_NAME, Settings, read_settings


@dataclass(frozen=True)
class Project:
    home: Home
    settings: Settings
    settings_folder: Path  # which paths in the settings are relative to

    @classmethod
    def open(cls, home: Home | None = None) -> Self:
        home = home or Home.from_environment()
        if home.root.exists() and not home.root.is_dir():
            raise TilewrightError(f"{home.root} is a file. Set TILEWRIGHT_HOME to a folder.")
        path = find_file(home, SETTINGS_NAME)
        if path is None:
            return cls(home, Settings(), Path.cwd())
        return cls(home, read_settings(path), path.parent)

    @cached_property
    def families(self) -> FamilyRegistry:
        return FamilyRegistry(
            self.settings_folder / SETTINGS_NAME if self.settings.families else None
        )

    @property
    def configured_targets(self) -> dict[str, Target]:
        own = self.settings.targets.items()
        # A user's own name comes first, so that it wins where two describe one device.
        named = {
            name: Target(name, one.arch.lower(), one.cu_count)
            if one.arch and one.cu_count
            else find_target(name)
            for name, one in own
        }
        return named | {name: one for name, one in BUILT_IN_TARGETS.items() if name not in named}

    def stored_targets(self) -> dict[str, Target]:
        with connect_readonly(self.home) as connection:
            return queries.stored_targets(connection)

    def known_targets(self) -> dict[str, Target]:
        configured = self.configured_targets
        stored = self.stored_targets().items()
        return configured | {name: one for name, one in stored if name not in configured}

    def target(self, name: str) -> Target:
        return self.configured_targets.get(name) or find_target(name, self.known_targets())

    def local_target(self) -> Target:
        device, passed_over = local_device()
        for reason in passed_over:
            log.info(f"Using the CPU, though this machine seems to have a GPU. {reason}")
        return identify_target(device.arch, device.cu_count, self.configured_targets)

    def target_with_results(self, name: str | None) -> Target:
        """The target as its rows describe it. With no name, the only one that has any."""
        stored = self.stored_targets()
        if name is None and len(stored) == 1:
            return next(iter(stored.values()))
        if name is None and stored:
            raise TilewrightError(f"Give --target: one of {', '.join(sorted(stored))}.")
        found = name and self.target(name).name
        if found not in stored:
            raise TilewrightError(
                f"There are no results{f' for {found}' if found else ''} in {self.home.root}, so "
                "nothing is trained. Get some with `tilewright run` or `tilewright import`."
            )
        return stored[found]


def find_file(home: Home, name: str) -> Path | None:
    return find_settings_file(home.root, name)
