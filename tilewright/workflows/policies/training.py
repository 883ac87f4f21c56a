"""Fits models and policies to what the warehouse holds, and records the verdicts."""

import datetime as dt
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import is_vendor
from tilewright.core.files import file_lock
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.solutions import FIRST_CHOICE, has_solutions
from tilewright.core.targets import Target
from tilewright.exports import FamilyData, with_library_inputs
from tilewright.learning.evaluation.assessment import Prior, TrainingContext
from tilewright.learning.evaluation.promotion import PromotionDecision, decide_promotion
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.learning.evaluation.winners import with_measured_winners
from tilewright.learning.family_timings import FamilyTimings, split_by_family
from tilewright.learning.training import StoredModel, train_model
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries, training_queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.schema import Connection
from tilewright.workflows.policies.history import (
    current_policy_sets,
    last_untainted,
    learned_from_withdrawn,
    record_verdicts,
    retire,
)
from tilewright.workflows.policies.priors import find_prior, without_dropped_kernels
from tilewright.workflows.project import Project

_MODELS_KEPT_S = 86_400  # a newer model may still be in use by a running day


def stored_instances(home: Home, target: str) -> pl.DataFrame:
    """Return the target's instances that training learns from and is scored on."""
    with connect_readonly(home) as connection:
        return queries.current_instances(connection, target)


def fit_models(
    project: Project,
    target: Target,
    rows: pl.DataFrame | None = None,
    defaults: Mapping[str, Config] | None = None,
    effort: float = 1.0,
) -> Iterator[TrainingContext]:
    """Fit a model for each family that has configs to choose from. `rows` defaults to all."""
    home = project.home
    counts = {}
    with connect_readonly(home) as connection:
        if rows is None:
            rows = queries.current_instances(connection, target.name)
            counts = training_queries.instance_counts(connection, target.name)
        rows = _of_newest_builds(connection, target.name, rows)
        loads = training_queries.loads_by_family(connection, target.name)
        calls = queries.call_counts(connection, target.name)
    vendors = [family for family in rows["family"].unique() if is_vendor(family)]
    vendor_rows = rows.filter(pl.col("family").is_in(vendors)).drop_nulls("time_us")
    vendor_us = dict(vendor_rows.group_by("problem").agg(pl.min("time_us")).iter_rows())
    earlier_defaults = {
        each.family: each.default for each in current_policy_sets(project, target.name)
    }
    for timings in split_by_family(rows):
        family = timings.family
        left_out = counts.get(family, 0) - len(rows.filter(family=family))
        if left_out > 0 and not has_solutions(family):
            remark = (
                "It has timings of several methods, such as hot and cold. Training takes the "
                f"commonest for each dtype, layout or set of tags. Instances left out: {left_out:,}"
            )
            timings = replace(timings, remarks=(*timings.remarks, remark))
        read_audit = partial(_read_audit, home, target.name, family)
        prior = None if has_solutions(family) else find_prior(home, target, timings)
        if stored_model := _train(home, target, timings, prior, effort):
            yield TrainingContext(
                target,
                timings,
                stored_model,
                calls,
                {} if is_vendor(family) else vendor_us,
                default=(defaults or {}).get(family) or earlier_defaults.get(family),
                loads=loads.get(family, []),
                read_audit=None if has_solutions(family) else read_audit,
                prior=prior,
            )


def _train(
    home: Home, target: Target, timings: FamilyTimings, prior: Prior | None, effort: float
) -> StoredModel | None:
    folder = home.models(target.name)

    def only(**values: object) -> FamilyTimings:
        training, failures = timings.training.filter(**values), timings.failures.filter(**values)
        return replace(timings, training=training, failures=failures)

    if has_solutions(timings.family):  # the model guides the search, but picks only the default
        return train_model(timings, target, folder, None, effort, only(config=FIRST_CHOICE.key))
    if prior and prior.is_earlier_version:  # the earlier rows count only through the prior
        offered = without_dropped_kernels(home, target, timings, prior.stored_model.model)
        return train_model(only(age=0), target, folder, prior.stored_model, effort, offered)
    return train_model(timings, target, folder, prior.stored_model if prior else None, effort)


def _of_newest_builds(connection: Connection, target: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the solutions of a library's earlier builds, whose indices mean nothing now."""
    for family in filter(has_solutions, rows["family"].unique()):
        newest = training_queries.timed_versions(connection, family)[target][0]
        rows = rows.filter((pl.col("family") != family) | (pl.col("version") == newest))
    return rows


def _read_audit(home: Home, target: str, family: str, until: dt.datetime) -> pl.DataFrame:
    with connect_readonly(home) as connection:
        return training_queries.audit_timings(connection, target, family, MIN_TIMED_CONFIGS, until)


def update_policies(
    project: Project, target: Target, defaults: Mapping[str, Config] | None = None
) -> list[PolicySet]:
    """Distil each family's policies, compare them with those in use, and record the verdicts."""
    with file_lock(project.home.lock(f"training-{target.name}")):
        current = {each.family: each for each in current_policy_sets(project, target.name)}
        decisions = []
        for context in fit_models(project, target, defaults=defaults):
            data = FamilyData(context.timings, context.call_counts)
            decisions += [
                (with_library_inputs(policy_set, data), verdict, reason)
                for policy_set, verdict, reason in _decide(
                    project, context, current.pop(context.timings.family, None)
                )
            ]
        record_verdicts(project, target.name, decisions)
        retire(project, target.name, current.values())
        policy_sets = current_policy_sets(project, target.name)
        _remove_old_models(project.home.models(target.name), {h.model_id for h in policy_sets})
    return policy_sets


def _decide(
    project: Project, context: TrainingContext, current: PolicySet | None
) -> list[PromotionDecision]:
    """Return one family's decisions. A policy that learned from withdrawn rows never stays."""
    target, family = context.target.name, context.timings.family
    with connect_readonly(project.home) as connection:
        pinned = family in queries.pinned_families(connection, target)
        settled_at = training_queries.settled_at(connection, target).get(family)
        if current and learned_from_withdrawn(connection, current):
            if current.id == context.stored_model.id:  # the rows played no part, or are back
                current = replace(current, training_loads=context.training_loads)
            else:
                earlier = last_untainted(connection, target, family)
                return _replace_tainted(context, current, earlier, settled_at)
    return decide_promotion(context, current, pinned, settled_at)


def _replace_tainted(
    context: TrainingContext,
    tainted: PolicySet,
    earlier: PolicySet | None,
    settled_at: dt.datetime | None,
) -> list[PromotionDecision]:
    """Promote the better of the new policy and the last that learned from no withdrawn rows."""
    earlier = earlier and replace(earlier.without_winners(), model_id=context.stored_model.id)
    *others, last = decide_promotion(context, earlier, settled_at=settled_at)
    reason = f"{tainted.id} learned from rows that are withdrawn"
    if last.policy_set.rule:
        reason += f"; this is the rule {last.policy_set.rule}"
    return [*others, PromotionDecision(last.policy_set, "promoted", reason)]


def _remove_old_models(folder: Path, in_use: set[str]) -> None:
    """Delete unused models. They are large, and can be fitted again from the record."""
    for path in folder.glob("*.json"):
        is_old = time.time() - path.stat().st_mtime > _MODELS_KEPT_S
        if is_old and path.name.partition(".")[0] not in in_use:
            path.unlink()


def capped_policy_sets(
    project: Project, policy_sets: Sequence[PolicySet], caps: PolicyCaps
) -> list[PolicySet]:
    """Return the best policies within `caps`. The first finding of each says what they cost."""
    target, by_name = policy_sets[0].target, {each.family: each for each in policy_sets}
    rows = stored_instances(project.home, target.name)
    capped = []
    for context in fit_models(project, target, rows.filter(rows["family"].is_in(list(by_name)))):
        policy_set = context.with_caps(by_name[context.timings.family], caps)
        capped.append(with_measured_winners(policy_set, context))
    return capped


def find_default(
    project: Project, target: Target, wanted: Config, family: str | None
) -> dict[str, Config]:
    """Return the one timed kernel that has the axes in `wanted`, for each family that has one."""
    rows = stored_instances(project.home, target.name)
    timed = rows.unique(["family", "config"]).select("family", "config", "problem")
    if family and family not in timed["family"]:
        raise unknown_name_error("family", family, timed["family"].unique())
    matches: dict[str, set[Config]] = {}
    for name, key, problem in timed.iter_rows():
        config, has_shape = parse_config(key), parse_problem(problem).variant.has_shape
        stated = wanted.kernel if has_shape else wanted
        if family in (None, name) and set(stated.items) <= set(config.items):
            has_split = has_shape and config.kernel != config
            matches.setdefault(name, set()).add(
                config.with_split(wanted.split_k) if has_split else config
            )
    if not matches:
        raise TilewrightError(
            f"No config of {family or 'any family'} on {target.name} has {wanted.key}. "
            'See them with: tilewright sql "SELECT DISTINCT family, config FROM results"'
        )
    matches = {name: configs & {wanted} or configs for name, configs in matches.items()}
    for name, configs in matches.items():
        if len(configs) > 1:
            raise TilewrightError(
                f"{len(configs)} kernels of {name} have {wanted.key}. Give every axis, as "
                f"in {min(config.key for config in configs)}."
            )
    return {name: configs.pop() for name, configs in matches.items()}
