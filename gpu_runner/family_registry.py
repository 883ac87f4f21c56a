"""Every family that a host knows: the built-in ones, and those of its settings.

Nothing is registered or cached outside a `FamilyRegistry`, so two workspaces never see each other's.
"""

from collections.abc import Container, Iterator, Mapping
from copy import copy
from importlib import import_module
from pathlib import Path
from typing import Self

from tilewright.core.built_in_families import BUILT_IN_FAMILIES, families_for
from tilewright.core.errors import unknown_name_error
from tilewright.core.families import Family
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.family_provider import FamilyProvider
from tilewright.gpu_runner.settings_file import FamilySettings, find_settings, read_family_settings

_KINDS = {
    "triton": ("tilewright.gpu_runner.user_kernels.providers", "TritonProvider"),
    "source": ("tilewright.gpu_runner.user_kernels.providers", "SourceProvider"),
    "program": ("tilewright.gpu_runner.programs.provider", "ProgramProvider"),
}


class FamilyRegistry(Mapping[str, Family]):
    """A user's file runs only when its family is first looked up, and names need no look-up."""

    def __init__(self, settings: Path | None) -> None:
        entries = read_family_settings(settings) if settings else []
        self.providers: Mapping[str, FamilyProvider] = {
            entry.name: _open_provider(entry) for entry in entries
        }

    def __getitem__(self, name: str) -> Family:
        return self.providers[name].family if name in self.providers else BUILT_IN_FAMILIES[name]

    def __contains__(self, name: object) -> bool:
        return name in self.providers or name in BUILT_IN_FAMILIES

    def __iter__(self) -> Iterator[str]:
        return iter([*BUILT_IN_FAMILIES, *self.providers])

    def __len__(self) -> int:
        return len(BUILT_IN_FAMILIES) + len(self.providers)

    def parse(self, text: str) -> str:
        if (name := text.strip().lower()) not in self:
            raise unknown_name_error("family", text, self)
        return name

    def restricted_to(self, names: Container[str]) -> Self:
        """Without the user's other families, whose edits and mistakes then cannot touch a run."""
        fewer = copy(self)
        fewer.providers = {name: own for name, own in self.providers.items() if name in names}
        return fewer

    def names_on(self, target: Target) -> list[str]:
        return [*(family.name for family in families_for(target)), *self._own_on(target.backend)]

    def fingerprints(self, backend: str | None) -> dict[str, str]:
        return {name: own.fingerprint for name, own in self._own_on(backend).items()}

    def user_versions(self, backend: str) -> dict[str, str]:
        return {name: own.version(backend) for name, own in self._own_on(backend).items()}

    def refusal(self, instance: Instance, target: Target) -> str | None:
        """Why this host must not run the instance on `target`, or None."""
        if own := self._own_on(target.backend).get(instance.family):
            return own.family.rejection_reason(instance.problem, instance.config, target)
        if family := BUILT_IN_FAMILIES.get(instance.family):
            return family.why_unsupported(instance.problem, instance.config)
        return f"this runner has no family {instance.family}"

    def _own_on(self, backend: str | None) -> dict[str, FamilyProvider]:
        return {name: own for name, own in self.providers.items() if backend in own.backends}


def host_families() -> FamilyRegistry:
    """The families of this process's folder and home, which its children share. Read afresh."""
    return FamilyRegistry(find_settings())


def _open_provider(entry: FamilySettings) -> FamilyProvider:
    if (kind := entry.table.get("kind")) is None:
        raise entry.error(f"It needs a kind: one of {', '.join(_KINDS)}")
    if str(kind) not in _KINDS:
        raise entry.error(unknown_name_error("kind", str(kind), _KINDS), "kind")
    module, name = _KINDS[kind]
    own: FamilyProvider = getattr(import_module(module), name)(entry)
    return own
