"""Finds the model that a warm start begins from: an earlier version's, or a sister GPU's."""

from dataclasses import replace

import polars as pl

from tilewright.core.instances import parse_config
from tilewright.core.log import log
from tilewright.core.ops import parse_problem
from tilewright.core.solutions import has_solutions
from tilewright.core.targets import Target, sister_targets
from tilewright.learning.evaluation.assessment import Prior
from tilewright.learning.family_timings import FamilyTimings, holds_only_winners, split_by_family
from tilewright.learning.model import Model
from tilewright.learning.priors import MAX_OWN_ROWS, promising_untimed_kernels
from tilewright.learning.training import StoredModel, train_model
from tilewright.policy.policy_set import WARM_START
from tilewright.warehouse import queries, training_queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project

_ENOUGH_RATIO = 4  # a family's own rows take over once they are this many times the prior's
_MAX_NAMED_VERSIONS = 2
_ENOUGH_SAMPLED_ROWS = 400  # by then the sampler has timed the prior's good configs, if they exist


def find_prior(home: Home, target: Target, timings: FamilyTimings) -> Prior | None:
    """Return the prior for a family that has timings on `target`, or None if it needs none."""
    own = timings.training.filter(age=0)
    if len(own) >= MAX_OWN_ROWS or holds_only_winners(timings.family, own):
        return None
    if not own["problem"].is_duplicated().any():  # such rows cannot show that a ranking changed
        return None
    min_rows = len(own) / _ENOUGH_RATIO
    with connect_readonly(home) as connection:
        earlier = training_queries.earlier_instances(connection, target.name, timings.family)
    return _version_prior(home, target, earlier.filter(op=timings.op), min_rows) or _sister_prior(
        home, target, timings.family, timings.op, len(timings.training) / _ENOUGH_RATIO
    )


def without_dropped_kernels(
    home: Home, target: Target, timings: FamilyTimings, prior: Model
) -> FamilyTimings:
    """Leave out the rows of the earlier versions' kernels that the newest no longer seems to list.

    Only sampled timings can show that, since another tool's file may hold any part of the list.
    """
    own = timings.training.filter(age=0)
    with connect_readonly(home) as connection:
        count = training_queries.sampled_timings(
            connection, target.name, timings.family, own["version"][0]
        )
    if count < _ENOUGH_SAMPLED_ROWS:
        return timings
    problems, timed = own["problem"].unique(), own["config"].unique()
    dropped = promising_untimed_kernels(
        prior, [*map(parse_problem, problems)], {*map(parse_config, timed)}
    )
    keys = [
        key
        for key in timings.training["config"].unique()
        if not dropped.isdisjoint((parse_config(key), parse_config(key).kernel))
    ]
    return replace(timings, training=timings.training.filter(~pl.col("config").is_in(keys)))


def prior_model(
    project: Project, target: Target, family: str, op: str, version: str | None = None
) -> Model | None:
    """Return the model that guides the first round of a family that is new to `target`.

    It is new if it has no timings there, or none at `version`. Otherwise this returns None.
    """
    if has_solutions(family):  # an index means nothing to another build
        return None
    with connect_readonly(project.home) as connection:
        versions = training_queries.timed_versions(connection, family).get(target.name, [])
        if versions and version in (None, *versions):
            return None
        rows = queries.current_instances(connection, target.name) if versions else None
    if rows is None:
        prior = _sister_prior(project.home, target, family, op)
    else:
        prior = _version_prior(project.home, target, rows.filter(family=family, op=op))
    if prior:
        log.info(f"{family}: {WARM_START} {prior.origin}.")
    return prior.stored_model.model if prior else None


def _version_prior(
    home: Home, target: Target, rows: pl.DataFrame, min_rows: float = 0
) -> Prior | None:
    if not (fitted := _fit(home, target, rows, min_rows)):
        return None
    stored_model, training = fitted
    versions = training.sort("age")["version"].unique(maintain_order=True).to_list()
    names = f"version {' and '.join(versions)}"
    if len(versions) > _MAX_NAMED_VERSIONS:
        names = f"version {versions[0]} and {len(versions) - 1} earlier ones"
    return Prior(stored_model, f"{len(training):,} timings of {names}", is_earlier_version=True)


def _sister_prior(
    home: Home, target: Target, family: str, op: str, min_rows: float = 0
) -> Prior | None:
    """Return the model of the nearest other GPU that has enough of the family's timings."""
    with connect_readonly(home) as connection:
        timed = training_queries.timed_versions(connection, family)
        others = [
            each for name, each in queries.stored_targets(connection).items() if name in timed
        ]
    for sister in sister_targets(target, others):
        with connect_readonly(home) as connection:
            rows = queries.current_instances(connection, sister.name).filter(family=family, op=op)
            loads = training_queries.loads_by_family(connection, sister.name).get(family, [])
        if fitted := _fit(home, sister, rows, min_rows):
            stored_model, training = fitted
            origin = f"{len(training):,} timings on {sister.name}"
            return Prior(stored_model, origin, False, [f"{sister.name}/{load}" for load in loads])
    return None


def _fit(
    home: Home, target: Target, rows: pl.DataFrame, min_rows: float
) -> tuple[StoredModel, pl.DataFrame] | None:
    """Fit a model to one family's rows, and return it with those that it learned from."""
    for timings in split_by_family(rows):
        # With nothing else to learn from, a family trains on its audit problems. A prior never may.
        keys = timings.training["problem"]
        audited = [key for key in keys.unique() if parse_problem(key).is_audit]
        training = timings.training.filter(~keys.is_in(audited))
        if len(training) < max(1, min_rows) or holds_only_winners(timings.family, training):
            return None
        timings = replace(timings, training=training)
        if stored_model := train_model(timings, target, home.models(target.name)):
            return stored_model, training
    return None
