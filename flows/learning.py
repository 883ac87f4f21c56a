"""Trains on what the warehouse holds, and keeps what comes of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from flows.workspace import Workspace
from heuristics.exports import FORMATS, export
from heuristics.heuristic import Heuristic
from heuristics.timings import Timings, by_family
from warehouse import queries, store
from warehouse.reading import reading
from workloads.errors import TilewrightError
from workloads.files import locked
from workloads.targets import Target

if TYPE_CHECKING:  # the learner's libraries take a second to import, and `select` needs none
    from heuristics.training import Learned


def learn_families(
    workspace: Workspace, target: Target, rows: pl.DataFrame
) -> Iterator[tuple[Timings, "Learned"]]:
    """A model for each family in `rows` that has a choice to make."""
    from heuristics.training import learn

    for timings in by_family(rows):
        if learned := learn(timings, target, workspace.home.models(target.name)):
            yield timings, learned


def fit_models(workspace: Workspace, target: Target) -> list[tuple[Timings, "Learned"]]:
    with reading(workspace.home) as connection:
        rows = queries.current_instances(connection, target.name)
    return list(learn_families(workspace, target, rows))


def score_policies(workspace: Workspace, target: Target) -> list[Heuristic]:
    from heuristics.training import assess

    with reading(workspace.home) as connection:
        calls = queries.call_counts(connection, target.name)
    models = fit_models(workspace, target)
    return [assess(learned, timings, target, calls) for timings, learned in models]


def capped_heuristics(
    workspace: Workspace, heuristics: Sequence[Heuristic], max_split_k: int
) -> list[Heuristic]:
    """The same models' best policies under a cap on the split, scored afresh."""
    from heuristics.training import Learned, assess

    target = heuristics[0].target
    with reading(workspace.home) as connection:
        calls = queries.call_counts(connection, target.name)
        timings = {
            t.family: t for t in by_family(queries.current_instances(connection, target.name))
        }
    folder = workspace.home.models(target.name)
    return [
        replace(
            assess(Learned(one.id, folder), timings[one.family], target, calls, max_split_k),
            data=one.data,
        )
        for one in heuristics
    ]


def update_policies(workspace: Workspace, target: Target) -> list[Heuristic]:
    """Distil and score each family's policies, and record those that are news."""
    with locked(workspace.home.lock(f"training-{target.name}")):
        before = {one.family: one.to_text() for one in current_heuristics(workspace, target.name)}
        heuristics = score_policies(workspace, target)
        news = [one for one in heuristics if one.to_text() != before.get(one.family)]
        rows = [(one.op, one.family, one.id, one.to_text()) for one in news]
        if rows:
            store.add_policies(workspace.home, target.name, rows)
    return heuristics


def current_heuristics(workspace: Workspace, target: str) -> list[Heuristic]:
    with reading(workspace.home) as connection:
        documents = queries.current_policies(connection, target)
    return [Heuristic.from_text(text) for text in documents.values()]


def trained_heuristics(workspace: Workspace, target: Target) -> list[Heuristic]:
    if heuristics := current_heuristics(workspace, target.name):
        return heuristics
    raise TilewrightError(
        f"Nothing is trained for {target.name} yet. Run `tilewright train --target {target.name}`."
    )


def write_exports(workspace: Workspace, heuristics: Sequence[Heuristic]) -> list[Path]:
    if not heuristics:
        return []
    folder = workspace.home.exports(heuristics[0].target.name)
    return [export(kind, heuristics, folder) for kind in FORMATS]
