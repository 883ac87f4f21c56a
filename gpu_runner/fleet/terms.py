"""What a worker must have for its timings to belong in a run. Both sides check it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.families import families_for
from tilewright.core.files import digest
from tilewright.core.targets import Target
from tilewright.gpu_runner.fleet.roster import PROTOCOL_VERSION, Member
from tilewright.gpu_runner.journal import Row
from tilewright.gpu_runner.kernels import family_versions
from tilewright.gpu_runner.user_kernels.registry import Families


@dataclass(frozen=True)
class Terms:
    target: Target
    definitions: Mapping[str, str]
    versions: Mapping[str, str] = field(default_factory=dict)  # empty until they are settled

    def objection(self, member: Member) -> str | None:
        if member.protocol != PROTOCOL_VERSION:
            return protocol_objection(member.protocol, PROTOCOL_VERSION)
        if member.fault:
            return member.fault
        if (member.arch, member.cu_count) != (self.target.arch, self.target.cu_count):
            return (
                f"Its device has arch {member.arch} and cu_count {member.cu_count}, where "
                f"[targets.{self.target.name}] has {self.target.arch} and {self.target.cu_count}."
            )
        if names := sorted(dict(self.definitions.items() - member.definitions.items())):
            return (
                f"It lacks the coordinator's version of {', '.join(names)}. "
                "Give both the same Tilewright, and the same families."
            )
        others = (self._other_version(name, member.versions.get(name)) for name in self.versions)
        return next(filter(None, others), None)

    def check(self, rows: Iterable[Row]) -> None:
        """A library may be rebuilt, or a package upgraded, after the worker last looked."""
        for row in rows:
            if objection := self._other_version(row["family"], row["version"]):
                raise TilewrightError(objection)

    def _other_version(self, family: str, found: str | None) -> str | None:
        if (wanted := self.versions.get(family)) == found:
            return None
        return f"It has {family} at version {found}, and the run times {wanted}."

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(Target(**entry["target"]), entry["definitions"], entry["versions"])


def protocol_objection(workers: object, coordinators: object) -> str:
    return (
        f"It speaks protocol version {workers}, and the coordinator {coordinators}. "
        "Give both the same Tilewright."
    )


def definitions(families: Families, target: Target) -> dict[str, str]:
    """A hash of each family's axes and source. Unlike its version, this needs no device."""
    backend = str(target.backend)
    sources = family_versions(backend, "llvm" if backend == "cpu" else "triton", compiler="")
    built_in = {one.name: digest(one.axes, sources.get(one.name)) for one in families_for(target)}
    return built_in | families.fingerprints(backend)
