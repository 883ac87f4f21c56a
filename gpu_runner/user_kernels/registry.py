"""Every family that a host knows: the built-in ones, and those of its settings.

Nothing is registered or cached outside a `Families`, so two workspaces never see each other's.
"""

from collections.abc import Container, Iterator, Mapping
from copy import copy
from importlib import import_module
from pathlib import Path
from typing import Self

from tilewright.core.errors import unknown
from tilewright.core.families import FAMILIES, families_for
from tilewright.core.families.base import Family
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.user_kernels.base import Own
from tilewright.gpu_runner.user_kernels.entries import Entry, find_settings, read_entries

_KINDS = {
    "triton": ("tilewright.gpu_runner.user_kernels.kernels.kinds", "TritonKernel"),
    "source": ("tilewright.gpu_runner.user_kernels.kernels.kinds", "SourceKernel"),
    "program": ("tilewright.gpu_runner.programs.family", "Program"),
}


class Families(Mapping[str, Family]):
    """A user's file runs only when its family is first looked up, and names need no look-up."""

    def __init__(self, settings: Path | None) -> None:
        entries = read_entries(settings) if settings else []
        self.own: Mapping[str, Own] = {entry.name: _open(entry) for entry in entries}

    def __getitem__(self, name: str) -> Family:
        return self.own[name].family if name in self.own else FAMILIES[name]

    def __contains__(self, name: object) -> bool:
        return name in self.own or name in FAMILIES

    def __iter__(self) -> Iterator[str]:
        return iter([*FAMILIES, *self.own])

    def __len__(self) -> int:
        return len(FAMILIES) + len(self.own)

    def parse(self, text: str) -> str:
        if (name := text.strip().lower()) not in self:
            raise unknown("family", text, self)
        return name

    def narrowed(self, names: Container[str]) -> Self:
        """Without the user's other families, whose edits and mistakes then cannot touch a run."""
        fewer = copy(self)
        fewer.own = {name: own for name, own in self.own.items() if name in names}
        return fewer

    def names_on(self, target: Target) -> list[str]:
        return [*(family.name for family in families_for(target)), *self._own_on(target.backend)]

    def fingerprints(self, backend: str | None) -> dict[str, str]:
        return {name: own.fingerprint for name, own in self._own_on(backend).items()}

    def own_versions(self, backend: str) -> dict[str, str]:
        return {name: own.version(backend) for name, own in self._own_on(backend).items()}

    def refusal(self, instance: Instance, target: Target) -> str | None:
        """Why this host must not run the instance on `target`, or None."""
        if own := self._own_on(target.backend).get(instance.family):
            return own.family.refusal(instance.problem, instance.config, target)
        if family := FAMILIES.get(instance.family):
            return family.objection(instance.problem, instance.config)
        return f"this runner has no family {instance.family}"

    def _own_on(self, backend: str | None) -> dict[str, Own]:
        return {name: own for name, own in self.own.items() if backend in own.backends}


def host_families() -> Families:
    """The families of this process's folder and home, which its children share. Read afresh."""
    return Families(find_settings())


def _open(entry: Entry) -> Own:
    if (kind := entry.table.get("kind")) is None:
        raise entry.fault(f"It needs a kind: one of {', '.join(_KINDS)}")
    if str(kind) not in _KINDS:
        raise entry.fault(unknown("kind", str(kind), _KINDS), "kind")
    module, name = _KINDS[kind]
    own: Own = getattr(import_module(module), name)(entry)
    return own
