"""Finds a kernel's entry in the policy files, and the policy in it that serves a call."""

import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target, sister_targets
from tilewright.gpu_runner.autotuned.calls import OTHER_DIMS, KernelCall
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_file import (
    PROGRAM_POLICY_FILE,
    KernelIdentity,
    PolicyEntry,
    policy_file_beside,
    read_policy_file,
)
from tilewright.tuning import settings

_MAX_OTHER_DIMS = 4  # for a policy that was trained without any: as far as any size may stray

patch_files: list[Path] = []  # those given to `tilewright.patch`, oldest first


class PolicyMatch(NamedTuple):
    policy: VariantPolicy
    sizes: tuple[int, ...]
    is_trusted: bool  # if not, its picks are a starting guess


class KernelPolicies:
    """The policies of one kernel's entry."""

    def __init__(self, entry: PolicyEntry, *, is_current: bool) -> None:
        self._is_current = is_current
        self._policies = list(entry.policy_set.policies.values())
        self.dims = {dim for policy in self._policies for dim in policy.variant.dims}
        self._nearest: dict[tuple[object, ...], tuple[VariantPolicy, bool] | None] = {}

    def match(self, call: KernelCall) -> PolicyMatch | None:
        """Return the policy of the call's tags, or else that of the most similar tags."""
        if (kind := (*call.tags.items(), *call.sizes)) not in self._nearest:
            self._nearest[kind] = self._find_nearest(call)
        if not (nearest := self._nearest[kind]):
            return None
        policy, has_tags = nearest
        sizes = tuple([call.sizes[dim] for dim in policy.variant.dims])
        is_near = not policy.is_far_outside(sizes) and (
            call.sizes[OTHER_DIMS] <= _MAX_OTHER_DIMS or OTHER_DIMS in policy.variant.dims
        )
        return PolicyMatch(policy, sizes, self._is_current and has_tags and is_near)

    def _find_nearest(self, call: KernelCall) -> tuple[VariantPolicy, bool] | None:
        """Return the policy that fits best, and whether the call has all of its tags."""

        def fit(policy: VariantPolicy) -> tuple[bool, int, int]:
            own, tags = policy.variant.tags.items(), call.tags.items()
            return own <= tags, len(own & tags), len(policy.variant.dims)

        usable = [each for each in self._policies if call.sizes.keys() >= set(each.variant.dims)]
        best = max(usable, key=fit, default=None)
        return (best, fit(best)[0]) if best else None


def find_policies(
    kernel: KernelIdentity, target: Target | None, stated: Path | None
) -> KernelPolicies | None:
    """Return the kernel's first current entry, or else, with a warning, its most useful one.

    With no `target`, as in the interpreter, an entry for any device is current.
    """
    found = [
        (path, entry)
        for path in dict.fromkeys(_policy_files(kernel, stated))
        for entry in _entries_of(kernel, _read(path))
    ]
    if not found:
        return None
    others = [entry.policy_set.target for _, entry in found]
    nearest = [other.name for other in [target, *sister_targets(target, others)]] if target else []

    def distance(entry: PolicyEntry) -> tuple[int, int]:
        name = entry.policy_set.target.name
        return [*nearest, name].index(name), len(kernel.changes_since(entry.kernel))

    path, entry = min(found, key=lambda pair: distance(pair[1]))
    changes = kernel.changes_since(entry.kernel)
    if target and (other := entry.policy_set.target.name) != target.name:
        changes.insert(0, f"it was tuned on {other}, not {target.name}")
    if changes:
        settings.warn_once(
            (path, *changes),
            f"The entry of {kernel.name} in {path} is only a starting guess, as "
            f"{' and '.join(changes)}. Run `tilewright tune` or `tilewright.tune` to renew it.",
        )
    return KernelPolicies(entry, is_current=not changes)


def _policy_files(kernel: KernelIdentity, stated: Path | None) -> Iterator[Path]:
    for path in (stated, *reversed(patch_files), settings.path_setting(settings.POLICY)):
        if path and _exists(path):
            yield path
        elif path:
            settings.warn_once(path, f"The policy file {path} does not exist.")
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "."
    usual = (Path(PROGRAM_POLICY_FILE), Path(script).parent / PROGRAM_POLICY_FILE)
    yield from (p.absolute() for p in (policy_file_beside(kernel.file), *usual) if _exists(p))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # its folder may not be searched
        return False


def _entries_of(kernel: KernelIdentity, entries: Sequence[PolicyEntry]) -> list[PolicyEntry]:
    """Return the entries with the kernel's name, or else those from before its module moved."""

    def is_moved(old: KernelIdentity) -> bool:
        old_name, name = old.name.split("."), kernel.name.split(".")
        is_same_code = old_name[-1] == name[-1] and old.source == kernel.source
        return is_same_code or (old_name[-2:] == name[-2:] and 2 in (len(old_name), len(name)))

    named = [entry for entry in entries if entry.kernel.name == kernel.name]
    return named or [entry for entry in entries if is_moved(entry.kernel)]


def _read(path: Path) -> Sequence[PolicyEntry]:
    try:
        status = path.stat()
        return _read_version(path, status.st_ino, status.st_mtime_ns, status.st_size)
    except (TilewrightError, OSError) as error:
        settings.warn_once(path, f"{error} Tilewright goes on without it.")
        return []


@lru_cache(maxsize=16)
def _read_version(path: Path, *_: int) -> Sequence[PolicyEntry]:
    """Read a file once for all of its kernels."""
    return read_policy_file(path)
