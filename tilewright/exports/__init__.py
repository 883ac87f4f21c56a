"""Writes policies as files: exactly in C++, Python and JSON; approximately in libraries' formats.

Each format is one module and one row in `EXPORTERS`. Modules are imported on
first use, so the exact formats need only the standard library.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.core.ops.base import Shape, Variant
from tilewright.policy.policy_set import PolicySet

if TYPE_CHECKING:
    from tilewright.learning.family_timings import FamilyTimings
    from tilewright.policy.policy_file import KernelIdentity


class FamilyData(NamedTuple):
    """What the warehouse holds today for one family."""

    timings: "FamilyTimings"
    call_counts: Mapping[str, float]  # by problem key
    devices: Sequence[str] = ()  # the names of the target's devices


# A policy set, the inputs that `collect_inputs` gave for each of its variants, and today's data.
ExportedFamily = tuple[PolicySet, Mapping[str, Any], FamilyData]


class ExportOptions(NamedTuple):
    """What a user may add to an export in a library's format."""

    shapes: Mapping[Variant, Sequence[Shape]] = MappingProxyType({})  # to cover, besides the known
    merge: Sequence[Path] = ()  # the user's tuned tables, or folders of them
    device_name: str | None = None  # in the names of a server's files
    kernels: Mapping[str, "KernelIdentity"] = MappingProxyType({})  # of modules, by their families


NO_OPTIONS = ExportOptions()


class Rendered(NamedTuple):
    """The files of an export."""

    files: dict[str, str]  # text, by a relative path that is safe to write to
    summaries: list[str]  # sentences on how closely an approximate export follows its policy
    install_steps: list[str]  # lines of shell, in which $out is the export's folder


class Exporter(NamedTuple):
    """One export format.

    An exact format's module has `render(policy_sets)`, which writes one file for a whole target,
    and `install_steps(policy_sets)`. A library format's module has `accepts(op, kernel)`,
    `collect_inputs(policy, data)` and `render_families(families, options)`, which yields parts.
    """

    name: str
    module_name: str  # or `module:object`, for an object with the same functions
    is_exact: bool

    @property
    def module(self) -> Any:
        return pkgutil.resolve_name(self.module_name)

    def applies(self, policy_set: PolicySet) -> bool:
        """Return whether this format can express all of the family's kernels."""
        kernels = (kernel for policy in policy_set.policies.values() for kernel in policy.kernels)
        return self.is_exact or all(self.module.accepts(policy_set.op, k) for k in kernels)

    def render(
        self,
        policy_sets: Sequence[PolicySet],
        load: Callable[[PolicySet], FamilyData | None] = lambda _: None,
        options: ExportOptions = NO_OPTIONS,
    ) -> Rendered:
        """Return the files for those of one target's policy sets that this format applies to.

        Only library formats call `load`. They skip a family for which it returns None.
        """
        if not policy_sets:
            return Rendered({}, [], [])
        if self.is_exact:
            return Rendered(
                self.module.render(policy_sets), [], self.module.install_steps(policy_sets)
            )
        families = [
            (policy_set, self.inputs(policy_set, data), data)
            for policy_set in filter(self.applies, policy_sets)
            if (data := load(policy_set))
        ]
        parts: list[Rendered] = list(self.module.render_families(families, options))
        return Rendered(
            {name: text for part in parts for name, text in part.files.items()},
            [summary for part in parts for summary in part.summaries],
            [step for part in parts for step in part.install_steps],
        )

    def inputs(self, policy_set: PolicySet, data: FamilyData) -> Mapping[str, object]:
        """Return, by variant name, the shapes and configs that a library format is built from.

        They are those stored with the policy set, or else are collected from today's data.
        """
        return policy_set.library_inputs.get(self.name) or {
            variant.name: self.module.collect_inputs(policy, data)
            for variant, policy in policy_set.policies.items()
        }


EXPORTERS = {
    exporter.name: exporter
    for exporter in (
        Exporter("cpp", "tilewright.exports.cpp", is_exact=True),
        Exporter("python", "tilewright.exports.python", is_exact=True),
        Exporter("json", "tilewright.exports.json_document", is_exact=True),
        Exporter("autotune", "tilewright.exports.autotune", is_exact=False),
        Exporter("tensile", "tilewright.exports.tensile", is_exact=False),
        Exporter("aiter", "tilewright.exports.aiter", is_exact=False),
        Exporter("triton", "tilewright.exports.triton", is_exact=False),
        Exporter("tunableop", "tilewright.exports.tunableop", is_exact=False),
        Exporter("hipblaslt", "tilewright.exports.hipblaslt", is_exact=False),
        Exporter("vllm", "tilewright.exports.servers:vllm", is_exact=False),
        Exporter("sglang", "tilewright.exports.servers:sglang", is_exact=False),
    )
}


def installed_folder(package: str) -> str:
    """Return shell text for an installed package's folder. Importing it would need a GPU."""
    return (
        """"$(python3 -c 'import importlib.util as u; """
        f"""print(u.find_spec("{package}").submodule_search_locations[0])')\""""
    )


def with_library_inputs(policy_set: PolicySet, data: FamilyData) -> PolicySet:
    """Store the library formats' inputs in a policy set, so that later timings change no pick."""
    inputs = {
        name: exporter.inputs(policy_set, data)
        for name, exporter in EXPORTERS.items()
        if not exporter.is_exact and exporter.applies(policy_set)
    }
    return replace(policy_set, library_inputs=inputs)
