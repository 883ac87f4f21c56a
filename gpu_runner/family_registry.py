"""Looks up families by name: the built-in ones, and those that the settings declare.

There is no global registry, so two workspaces never see each other's families. Listing names
imports no NumPy and no back end, which keeps the read-only commands quick to start.
"""

from collections.abc import Container, Iterator, Mapping
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Self

from tilewright.core.built_in_families import BUILT_IN_FAMILIES, families_for
from tilewright.core.errors import unknown_name_error
from tilewright.core.families import Family
from tilewright.core.servers import SERVER_TITLES
from tilewright.core.solutions import SOLUTION_FAMILIES, has_solutions
from tilewright.core.targets import Target
from tilewright.gpu_runner.settings_file import FamilySettings, SettingsFile

if TYPE_CHECKING:
    from tilewright.gpu_runner.family_provider import FamilyProvider

_KINDS = ("triton", "source", "program", "module", *SERVER_TITLES)


class FamilyRegistry(Mapping[str, Family]):
    """Maps names to families. A user's Python file runs only when its family is looked up."""

    def __init__(self, settings_file: SettingsFile | None) -> None:
        self.settings_file = settings_file
        declared = settings_file.families() if settings_file else []
        self._declared: dict[str, FamilySettings | None] = {each.name: each for each in declared}

    @classmethod
    def of(cls, provider: "FamilyProvider") -> Self:
        """Return a registry with a family that was given in Python, and with no settings."""
        registry = cls(None)
        registry.providers = {provider.family.name: provider}
        registry._declared = dict.fromkeys(registry.providers)
        return registry

    @cached_property
    def providers(self) -> Mapping[str, "FamilyProvider"]:
        """The provider of each of the user's families. The first use checks all their tables."""
        return {name: _open_provider(each) for name, each in self._declared.items() if each}

    def __getitem__(self, name: str) -> Family:
        if has_solutions(name):
            from tilewright.gpu_runner.solution_lists import with_solutions

            return with_solutions(name)
        return self.providers[name].family if name in self._declared else BUILT_IN_FAMILIES[name]

    def __contains__(self, name: object) -> bool:
        return name in self._declared or name in BUILT_IN_FAMILIES

    def __iter__(self) -> Iterator[str]:
        return iter([*BUILT_IN_FAMILIES, *self._declared])

    def __len__(self) -> int:
        return len(BUILT_IN_FAMILIES) + len(self._declared)

    def parse(self, text: str) -> str:
        """Return the name of the family that the user typed, or raise if there is none."""
        if (name := text.strip().lower()) not in self:
            raise unknown_name_error("family", text, self)
        return name

    def restricted_to(self, names: Container[str]) -> Self:
        """Return a copy without the user's other families, whose files then cannot affect a run."""
        subset = copy(self)
        subset.providers = {name: self.providers[name] for name in self.providers if name in names}
        subset._declared = {name: self._declared[name] for name in subset.providers}
        return subset

    def names_on(self, target: Target) -> list[str]:
        """Return the names of the families that `target`'s back end runs."""
        built_in = (family.name for family in families_for(target))
        return [*built_in, *self._providers_on(target.backend)]

    def runs_on(self, name: str, target: Target) -> bool:
        """Return whether a run may name the family. Libraries' solutions are sampled only then."""
        return name in self.names_on(target) or name == SOLUTION_FAMILIES.get(str(target.backend))

    def fingerprints(self, backend: str | None) -> dict[str, str]:
        """Return the fingerprint of each of the user's families that runs on `backend`."""
        providers = self._providers_on(backend)
        return {name: provider.fingerprint for name, provider in providers.items()}

    def user_versions(self, backend: str) -> dict[str, str]:
        """Return this host's version of each of the user's families that runs on `backend`."""
        providers = self._providers_on(backend)
        return {name: provider.version(backend) for name, provider in providers.items()}

    def _providers_on(self, backend: str | None) -> dict[str, "FamilyProvider"]:
        providers = self.providers.items()
        return {name: provider for name, provider in providers if backend in provider.backends}


def host_families() -> FamilyRegistry:
    """Read the families from the settings in the current folder or the home. Nothing is cached."""
    return FamilyRegistry(SettingsFile.of_host())


def _open_provider(settings: FamilySettings) -> "FamilyProvider":
    if (
        kind := settings.table.get("kind", "module" if "module" in settings.table else None)
    ) is None:
        raise settings.error(f"It needs a kind: one of {', '.join(_KINDS)}")
    if kind not in _KINDS:
        raise settings.error(unknown_name_error("kind", str(kind), _KINDS), "kind")
    if kind == "module":
        from tilewright.gpu_runner.autotuned.module_provider import ModuleProvider

        return ModuleProvider(settings)
    if kind in SERVER_TITLES:
        from tilewright.gpu_runner.server_kernels.provider import ServerProvider

        return ServerProvider.of_settings(settings)
    if kind == "program":
        from tilewright.gpu_runner.programs.provider import ProgramProvider

        return ProgramProvider(settings)
    from tilewright.gpu_runner.user_kernels.providers import SourceProvider, TritonProvider

    return TritonProvider(settings) if kind == "triton" else SourceProvider(settings)
