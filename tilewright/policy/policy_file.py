"""The policy file that ships beside a Triton kernel, with an entry for each kernel and device.

It is a JSON export in which each family also records the kernel that was timed, so `load_policy`
reads it as it is. It holds no dates or paths, so the same timings give the same file.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, format_header, read_document
from tilewright.core.instances import Config, in_axis_order
from tilewright.policy.json_text import format_json
from tilewright.policy.policy_set import POLICY_SET_VERSION, PolicySet

PROGRAM_POLICY_FILE = "tilewright-policy.json"  # of all the kernels that a program launches


@dataclass(frozen=True)
class KernelIdentity:
    """Says which kernel was timed, and as it stood when."""

    name: str  # such as `rmsnorm.kernel`: its package, file and function
    source: str  # a hash of its code, and of the jit functions and constants that it uses
    triton: str
    configs: tuple[Config, ...]
    file: str = field(default="", compare=False)  # known only in the kernel's own process

    @property
    def version(self) -> str:
        """The `version` of its result rows. They stay valid when a config is added."""
        return f"{self.source[:8]}-triton-{self.triton}"

    def changes_since(self, old: Self) -> list[str]:
        """Return, in words, whatever makes a policy for `old` stale."""
        changes = {
            "its source has changed": self.source != old.source,
            "its configs have changed": set(self.configs) != set(old.configs),
            f"it was tuned with Triton {old.triton}, not {self.triton}": self.triton != old.triton,
        }
        return [change for change, applies in changes.items() if applies]

    def to_json(self) -> dict[str, Any]:
        """List the configs as rows of values, in one table for each set of axes."""
        tables: dict[tuple[str, ...], list[list[Any]]] = {}
        for config in self.configs:
            axes = tuple(in_axis_order(config.axes))
            tables.setdefault(axes, []).append([config.axes[axis] for axis in axes])
        configs = [{"axes": list(axes), "values": rows} for axes, rows in tables.items()]
        return {"name": self.name, "source": self.source, "triton": self.triton, "configs": configs}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        configs = tuple(
            Config.of(dict(zip(table["axes"], row, strict=True)))
            for table in entry["configs"]
            for row in table["values"]
        )
        return cls(str(entry["name"]), str(entry["source"]), str(entry["triton"]), configs)


class PolicyEntry(NamedTuple):
    """The policies of one kernel on one device model."""

    kernel: KernelIdentity
    policy_set: PolicySet

    @property
    def key(self) -> tuple[str, str]:
        return self.kernel.name, self.policy_set.target.name


# Each file that this process has written, oldest first. Kernels read theirs again when it grows.
written_files: list[Path] = []


def policy_file_beside(module_file: str | os.PathLike[str]) -> Path:
    """Return `rmsnorm.tilewright.json` for `rmsnorm.py`."""
    return Path(module_file).with_suffix(".tilewright.json")


def policy_file_text(entries: Iterable[PolicyEntry]) -> str:
    families = [
        {"kernel": entry.kernel.to_json(), **entry.policy_set.to_json()}
        for entry in sorted(entries, key=lambda entry: entry.key)
    ]
    document = {**format_header("export", POLICY_SET_VERSION), "families": families}
    return format_json(document).rstrip() + "\n"


def read_policy_file(path: Path) -> list[PolicyEntry]:
    try:
        families = read_document(path, "export", POLICY_SET_VERSION)["families"]
        if not all("kernel" in family for family in families):
            raise TilewrightError(f"{path} is not a policy file: it records no Triton kernel.")
        return [
            PolicyEntry(
                KernelIdentity.from_json(family["kernel"]), PolicySet.from_json(family, path)
            )
            for family in families
        ]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise TilewrightError(f"{path} is damaged ({error!r}).") from error


def update_policy_file(path: Path, entries: Iterable[PolicyEntry]) -> None:
    """Add or replace entries. Other kernels and devices stay, as do an entry's other variants.

    Several new entries may share a name, as kernels from one factory function do.
    A file that cannot be read is never overwritten, since it may hold other devices' entries.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _folder_lock(path.parent):
        stored = existing_entries(path)
        new = [_with_other_variants(entry, stored) for entry in entries]
        replaced = {entry.key for entry in new}
        kept = [entry for entry in stored if entry.key not in replaced]
        atomic_write_text(path, policy_file_text(kept + new))
    written_files.append(path)


def _with_other_variants(entry: PolicyEntry, stored: Iterable[PolicyEntry]) -> PolicyEntry:
    for old in stored:
        if old.key == entry.key and not entry.kernel.changes_since(old.kernel):
            policies = {**old.policy_set.policies, **entry.policy_set.policies}
            return entry._replace(policy_set=replace(entry.policy_set, policies=policies))
    return entry


def existing_entries(path: Path) -> list[PolicyEntry]:
    """Return the entries that an update of `path` would keep, or raise if it would be refused."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    try:
        return read_policy_file(path)
    except TilewrightError as error:
        raise TilewrightError(f"{error} Restore it, delete it, or name another file.") from error


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Lock the folder itself, so that no lock file is left among a user's sources."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
