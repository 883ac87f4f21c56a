"""Writes a target's policies to files, in each form that a library can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.files import atomic_write_text
from tilewright.exports import EXPORTERS, FamilyData
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.policies.history import current_policy_sets, trained_policy_sets
from tilewright.workflows.policies.selection import apply_caps
from tilewright.workflows.project import Project

_SUITABLE_FAMILIES = {
    "tensile": "families imported from Tensile",
    "aiter": "families imported from AITER",
    "triton": "GEMM families with tile, warps and stages axes",
}


@dataclass(frozen=True)
class ExportedFiles:
    paths: list[Path]
    summaries: list[str]  # how closely each approximate export follows its policy


def export(
    project: Project, kind: str, policy_sets: Sequence[PolicySet], folder: Path
) -> ExportedFiles:
    """Write the export's files into `folder`. There are none if no family suits `kind`."""

    def load_family(policy_set: PolicySet) -> FamilyData | None:
        from tilewright.learning.timings import split_by_family

        with connect_readonly(project.home) as connection:
            rows = queries.current_instances(connection, policy_set.target.name)
            calls = queries.call_counts(connection, policy_set.target.name)
        families = split_by_family(rows.filter(family=policy_set.family, op=policy_set.op))
        return next((FamilyData(timings, calls) for timings in families), None)

    rendered = EXPORTERS[kind].render(policy_sets, load_family)
    for name, text in rendered.files.items():
        # A file that would not change is left alone, so that `make` rebuilds nothing.
        if not (folder / name).exists() or (folder / name).read_bytes() != text.encode():
            atomic_write_text(folder / name, text)
    return ExportedFiles([folder / name for name in rendered.files], rendered.summaries)


def export_on_request(
    project: Project,
    kind: str,
    folder: Path,
    target: str | None,
    family: str | None,
    caps: PolicyCaps,
) -> ExportedFiles:
    """Export what a user asked for, or say why there is nothing to write."""
    if kind not in EXPORTERS:
        raise unknown_name_error("export", kind, EXPORTERS)
    policy_sets = apply_caps(project, trained_policy_sets(project, target, family), caps)
    written = export(project, kind, policy_sets, folder)
    if not written.paths:
        names = ", ".join(each.family for each in policy_sets)
        raise TilewrightError(
            f"The {kind} export is for {_SUITABLE_FAMILIES[kind]}, not for {names}."
        )
    return written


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
