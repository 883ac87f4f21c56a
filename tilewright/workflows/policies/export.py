"""Writes a target's policies to files, in each form that a library can take."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.files import atomic_write_text
from tilewright.core.log import log
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.servers import SERVER_TITLES
from tilewright.exports import EXPORTERS, NO_OPTIONS, ExportOptions, FamilyData
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_file import KernelIdentity
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries, training_queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.policies.history import current_policy_sets, trained_policy_sets
from tilewright.workflows.policies.selection import apply_caps
from tilewright.workflows.project import Project, find_file

_SUITABLE_FAMILIES = {
    "autotune": "kernels whose module is a family in tilewright.toml",
    "tensile": "families imported from Tensile",
    "aiter": "families imported from AITER",
    "triton": "GEMM families with tile, warps and stages axes",
    "tunableop": "vendor_hipblaslt and results imported from TunableOp",
    "hipblaslt": "vendor_hipblaslt",
    "vllm": "timings of a server's fused-MoE or block-fp8 linear kernel",
    "sglang": "timings of a server's fused-MoE or block-fp8 linear kernel",
}

# These exports copy parts of a file that the user's build wrote. It is looked for by this name.
_BUILD_FILES = {"tunableop": "tunableop_results0.csv", "hipblaslt": "hipblaslt_tuning.txt"}


@dataclass(frozen=True)
class ExportedFiles:
    paths: list[Path]
    summaries: list[str]  # how closely each approximate export follows its policy
    install_steps: list[str]  # lines of shell


def export(
    project: Project,
    kind: str,
    policy_sets: Sequence[PolicySet],
    folder: Path,
    options: ExportOptions = NO_OPTIONS,
) -> ExportedFiles:
    """Write the export's files into `folder`. There are none if no family suits `kind`."""

    def load_family(policy_set: PolicySet) -> FamilyData | None:
        from tilewright.learning.family_timings import split_by_family

        with connect_readonly(project.home) as connection:
            rows = queries.current_instances(connection, policy_set.target.name)
            calls = queries.call_counts(connection, policy_set.target.name)
            devices = sorted(queries.device_names(connection, policy_set.target.name))
        families = split_by_family(rows.filter(family=policy_set.family, op=policy_set.op))
        return next((FamilyData(timings, calls, devices) for timings in families), None)

    if kind in _BUILD_FILES and not options.merge:
        options = options._replace(merge=_find_build_file(project, kind, policy_sets))
    if kind == "autotune" and any(map(EXPORTERS[kind].applies, policy_sets)):
        options = options._replace(kernels=_declared_kernels(project), merge=[folder])
    rendered = EXPORTERS[kind].render(policy_sets, load_family, options)
    for name, text in rendered.files.items():
        # A file that would not change is left alone, so that `make` rebuilds nothing.
        if not (folder / name).exists() or (folder / name).read_bytes() != text.encode():
            atomic_write_text(folder / name, text)
    steps = [f"out={shlex.quote(str(folder.absolute()))}", *rendered.install_steps]
    return ExportedFiles([folder / name for name in rendered.files], rendered.summaries, steps)


def _find_build_file(project: Project, kind: str, policy_sets: Sequence[PolicySet]) -> list[Path]:
    """Return the file beside the settings or in the home, or else TunableOp's last imported one."""
    if path := find_file(project.home, _BUILD_FILES[kind]):
        return [path]
    with connect_readonly(project.home) as connection:
        sources = [
            Path(source)
            for each in policy_sets
            if each.family == kind == "tunableop"
            for source in training_queries.sources(connection, each.target.name, each.family)
        ]
    return [path for path in sources if path.is_file()][:1]


def _declared_kernels(project: Project) -> dict[str, KernelIdentity]:
    """Return the kernels of the families that are modules. One that fails stops no other export."""
    from tilewright.gpu_runner.autotuned.module_provider import ModuleProvider

    kernels = {}
    for name, provider in project.families.providers.items():
        try:
            if isinstance(provider, ModuleProvider):
                kernels[name] = provider.cases.kernel
        except TilewrightError as error:
            log.warning(f"A policy file is not exported. {error}")
    return kernels


def export_on_request(
    project: Project,
    kind: str,
    folder: Path,
    target: str | None,
    family: str | None,
    caps: PolicyCaps,
    shape_files: Sequence[Path] = (),
    merge: Sequence[Path] = (),
    device_name: str | None = None,
) -> ExportedFiles:
    """Export what a user asked for, or say why there is nothing to write."""
    if kind not in EXPORTERS:
        raise unknown_name_error("export", kind, EXPORTERS)
    if shape_files and kind not in ("aiter", "triton"):
        raise TilewrightError(
            f"--shapes is for aiter and triton. The {kind} export serves any size."
        )
    if merge and kind not in ("aiter", *_BUILD_FILES):
        raise TilewrightError("--merge is for the aiter, tunableop and hipblaslt exports only.")
    if device_name and kind not in SERVER_TITLES:
        raise TilewrightError("--device-name is for the vllm and sglang exports only.")
    for path in merge:
        if not path.exists():
            raise TilewrightError(f"Cannot merge {path}: there is no such file or folder.")
    policy_sets = apply_caps(project, trained_policy_sets(project, target, family), caps)
    shapes = _read_shapes(shape_files, list(filter(EXPORTERS[kind].applies, policy_sets)))
    written = export(project, kind, policy_sets, folder, ExportOptions(shapes, merge, device_name))
    if not written.paths:
        raise TilewrightError(why_nothing_exported(kind, policy_sets, written))
    return written


def _read_shapes(
    paths: Sequence[Path], policy_sets: Sequence[PolicySet]
) -> dict[Variant, list[Shape]]:
    """Return the files' shapes for each trained variant. One that names no variant serves all."""
    shapes: dict[Variant, list[Shape]] = defaultdict(list)
    variants = dict.fromkeys(v for policy_set in policy_sets for v in policy_set.policies)
    for path in paths if variants else ():
        from tilewright.formats.problems import ReadOptions
        from tilewright.formats.shapes import read_shapes

        listed, covered = set(), set()
        for variant in variants:
            for problem, _ in read_shapes(path, ReadOptions(variant.dtype, variant.layout)).entries:
                if not (stated := problem.variant).has_shape:
                    continue
                listed.add(problem.shape)
                is_bare = stated.op == "gemm" and stated.name == f"{variant.dtype}_{variant.layout}"
                if is_bare or stated == variant:
                    shapes[variant].append(problem.shape)
                    covered.add(problem.shape)
        trained = ", ".join(variant.name for variant in variants)
        if not covered:
            raise TilewrightError(f"{path} has no shape of a trained variant: {trained}.")
        if others := len(listed - covered):
            log.warning(f"{path}: {others:,} shapes are left out, as they are not of {trained}.")
    return shapes


def why_nothing_exported(
    kind: str, policy_sets: Sequence[PolicySet], written: ExportedFiles
) -> str:
    if written.summaries:
        return "\n".join([f"The {kind} export is empty.", *written.summaries])
    if not policy_sets:
        return "The target has no policy, so there is nothing to export."
    names = ", ".join(each.family for each in policy_sets)
    return f"The {kind} export is for {_SUITABLE_FAMILIES[kind]}, not for {names}."


def export_to_home(project: Project, kind: str, target: str) -> ExportedFiles:
    """Export into the home. A library's format gets its own folder, cleared of old files."""
    is_exact = EXPORTERS[kind].is_exact
    folder = project.home.exports(target) / ("" if is_exact else kind)
    written = export(project, kind, current_policy_sets(project, target), folder)
    if not is_exact:
        for stale in {path for path in folder.rglob("*") if path.is_file()} - {*written.paths}:
            stale.unlink()
    return written


def refresh_exports(project: Project, target: str) -> None:
    for kind in EXPORTERS:
        export_to_home(project, kind, target)
