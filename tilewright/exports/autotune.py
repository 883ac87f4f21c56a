"""The policy files of `tilewright.autotune`, one for each module that the settings name."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tilewright.core.instances import Config
from tilewright.exports import ExportedFamily, ExportOptions, FamilyData, Rendered
from tilewright.policy.policy_file import (
    KernelIdentity,
    PolicyEntry,
    existing_entries,
    policy_file_beside,
    policy_file_text,
)


def accepts(op: str, kernel: Config) -> bool:
    """Return whether the op may be a kernel's name, which starts with that of its module."""
    return "." in op


def collect_inputs(*_: object) -> None:
    """A policy file holds the policies themselves, so nothing more is stored with them."""


def render_families(
    families: Sequence[ExportedFamily], options: ExportOptions
) -> Iterator[Rendered]:
    """Yield each module's file. It keeps the other entries of its namesake in `options.merge`."""
    entries: dict[Path, dict[tuple[str, str], PolicyEntry]] = defaultdict(dict)
    kernels = {kernel.name: kernel for kernel in options.kernels.values()}
    # Imported journals of a kernel serve only until the family of its module has a policy.
    for policy_set, _, data in sorted(families, key=lambda each: each[0].family in options.kernels):
        kernel = kernels.get(policy_set.op)
        if kernel and (timed := _as_timed(kernel, data)):
            entry = PolicyEntry(timed, policy_set)
            entries[policy_file_beside(kernel.file)][entry.key] = entry
    for path, new in entries.items():
        old = {e.key: e for folder in options.merge for e in existing_entries(folder / path.name)}
        notices = [
            f"The entry of {e.kernel.name} is only a starting guess here, as {' and '.join(why)}."
            for e in new.values()
            if (why := kernels[e.kernel.name].changes_since(e.kernel))
        ]
        step = f'cp "$out"/{shlex.quote(path.name)} {shlex.quote(str(path))}'
        yield Rendered({path.name: policy_file_text((old | new).values())}, notices, [step])


def _as_timed(kernel: KernelIdentity, data: FamilyData) -> KernelIdentity | None:
    """Return the kernel with the source and the Triton of its newest timings.

    The policy in use may be older, but each training has judged it on those timings.
    """
    version = data.timings.training.sort("age")["version"].first()
    source, _, triton = str(version).partition("+")[0].partition("-triton-")
    source = kernel.source if kernel.source.startswith(source) else source
    return replace(kernel, source=source, triton=triton) if triton else None
