"""Writes a target's policies in each form that a library can take."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.files import atomic_write_text
from tilewright.exports import APPROXIMATE, EXACT, exact_file
from tilewright.learning.timings import split_by_family
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.policies.history import current_policy_sets
from tilewright.workflows.project import Project


@dataclass(frozen=True)
class ExportedFiles:
    paths: list[Path]
    summaries: list[str]  # an approximation's own efficiency


def export(
    project: Project, kind: str, heuristics: Sequence[PolicySet], folder: Path
) -> ExportedFiles:
    """Nothing is written where no family suits `kind`."""
    files: dict[str, str] = {}
    summaries = []
    if kind in EXACT and heuristics:
        files = dict([exact_file(kind, heuristics)])
    elif kind in APPROXIMATE:
        exporter = importlib.import_module(f"tilewright.exports.{kind}")
        for heuristic in filter(exporter.applies, heuristics):
            from tilewright.workflows.policies.training import stored_instances

            target = heuristic.target.name
            rows = stored_instances(project.home, target).filter(family=heuristic.family)
            with connect_readonly(project.home) as connection:
                calls = queries.call_counts(connection, target)
            for timings in split_by_family(rows.filter(op=heuristic.op)):
                rendered = exporter.render(heuristic, timings, calls)
                files |= rendered.files
                summaries.append(rendered.summary)
    for name, text in files.items():
        # A file that would not change is left alone, so that `make` rebuilds nothing.
        if not (folder / name).exists() or (folder / name).read_bytes() != text.encode():
            atomic_write_text(folder / name, text)
    return ExportedFiles([folder / name for name in files], summaries)


def export_to_home(project: Project, kind: str, target: str) -> ExportedFiles:
    """A library's form has a folder of its own, from which files of older policies are removed."""
    folder = project.home.exports(target) / ("" if kind in EXACT else kind)
    written = export(project, kind, current_policy_sets(project, target), folder)
    if kind not in EXACT:
        for stale in {path for path in folder.rglob("*") if path.is_file()} - {*written.paths}:
            stale.unlink()
    return written


def refresh_exports(project: Project, target: str) -> None:
    for kind in (*EXACT, *APPROXIMATE):
        export_to_home(project, kind, target)
