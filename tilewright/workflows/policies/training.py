"""Trains on what the warehouse holds, and records what comes of it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import is_vendor
from tilewright.core.files import file_lock
from tilewright.core.instances import Config, parse_config
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.learning.evaluation.assessment import TrainingContext
from tilewright.learning.evaluation.promotion import decide_promotion, with_measured_winners
from tilewright.learning.timings import split_by_family
from tilewright.learning.training import train_model
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries, record
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.policies.history import current_policy_sets, record_verdicts
from tilewright.workflows.project import Project

_MODELS_KEPT_S = 86_400  # a younger one may be guiding a run that is still going


def stored_instances(home: Home, target: str) -> pl.DataFrame:
    loads = frozenset(name for name in record.list_files(home) if not name.startswith("policies/"))
    return _stored_instances(home, target, loads)


@lru_cache(maxsize=1)  # each asset of a training run asks for the same rows
def _stored_instances(home: Home, target: str, loads: frozenset[str]) -> pl.DataFrame:
    with connect_readonly(home) as connection:
        rows = queries.current_instances(connection, target)
        if left_out := queries.count_current_instances(connection, target) - len(rows):
            log.info(
                f"{target} has timings of several methods, such as hot and cold. Training takes "
                "the commonest for each family, dtype and layout. "
                f"Instances left out: {left_out:,}."
            )
    return rows


def fit_models(
    project: Project,
    target: Target,
    rows: pl.DataFrame | None = None,
    defaults: Mapping[str, Config] | None = None,
) -> Iterator[TrainingContext]:
    """Fit a model for each family that has a choice to make, in `rows` or else in the warehouse."""
    home = project.home
    rows = stored_instances(home, target.name) if rows is None else rows
    with connect_readonly(home) as connection:
        calls = queries.call_counts(connection, target.name)
    vendors = [family for family in rows["family"].unique() if is_vendor(family)]
    vendor_rows = rows.filter(pl.col("family").is_in(vendors)).drop_nulls("time_us")
    vendor_us = dict(vendor_rows.group_by("problem").agg(pl.min("time_us")).iter_rows())
    earlier = {one.family: one.default for one in current_policy_sets(project, target.name)}
    for timings in split_by_family(rows):
        if learned := train_model(timings, target, home.models(target.name)):
            default = (defaults or {}).get(timings.family) or earlier.get(timings.family)
            yield TrainingContext(target, timings, learned, calls, vendor_us, default)


def update_policies(
    project: Project, target: Target, defaults: Mapping[str, Config] | None = None
) -> list[PolicySet]:
    """Distil each family's policies, set them against the current ones, and record the verdicts."""
    with file_lock(project.home.lock(f"training-{target.name}")):
        current = {one.family: one for one in current_policy_sets(project, target.name)}
        with connect_readonly(project.home) as connection:
            pinned = queries.pinned_families(connection, target.name)
        decisions = [
            decision
            for evidence in fit_models(project, target, defaults=defaults)
            for family in [evidence.timings.family]
            for decision in decide_promotion(evidence, current.get(family), family in pinned)
        ]
        record_verdicts(project, target.name, decisions)
        heuristics = current_policy_sets(project, target.name)
        _remove_old_models(project.home.models(target.name), {h.model_id for h in heuristics})
    return heuristics


def _remove_old_models(folder: Path, in_use: set[str]) -> None:
    """Policies are kept for ever, in the record. Models are large, and can be fitted again."""
    for path in folder.glob("*.json"):
        is_old = time.time() - path.stat().st_mtime > _MODELS_KEPT_S
        if is_old and path.name.partition(".")[0] not in in_use:
            path.unlink()


def capped_policy_sets(
    project: Project, heuristics: Sequence[PolicySet], limits: PolicyCaps
) -> list[PolicySet]:
    """The best policies under `limits`. The first finding of each says what the caps cost."""
    target, by_name = heuristics[0].target, {one.family: one for one in heuristics}
    rows = stored_instances(project.home, target.name)
    capped = []
    for evidence in fit_models(project, target, rows.filter(rows["family"].is_in(list(by_name)))):
        heuristic = evidence.with_caps(by_name[evidence.timings.family], limits)
        menus = evidence.stored_model.model.candidates
        capped.append(
            with_measured_winners(heuristic, evidence.timings, menus, evidence.call_counts)
        )
    return capped


def find_default(
    project: Project, target: Target, wanted: Config, family: str | None
) -> dict[str, Config]:
    """The timed kernel that has the axes in `wanted`, for each family that has one."""
    timed = stored_instances(project.home, target.name).select("family", "config").unique()
    if family and family not in timed["family"]:
        raise unknown_name_error("family", family, timed["family"].unique())
    fits: dict[str, set[Config]] = {}
    for name, key in timed.iter_rows():
        config = parse_config(key)
        if family in (None, name) and set(wanted.kernel.items) <= set(config.items):
            has_split = config.kernel != config
            fits.setdefault(name, set()).add(
                config.with_split(wanted.split_k) if has_split else config
            )
    if not fits:
        raise TilewrightError(
            f"No config of {family or 'any family'} on {target.name} has {wanted.kernel.key}. "
            'See them with: tilewright sql "SELECT DISTINCT family, config FROM results"'
        )
    for name, configs in fits.items():
        if len(configs) > 1:
            raise TilewrightError(
                f"{len(configs)} kernels of {name} have {wanted.kernel.key}. Give every axis, as "
                f"in {min(config.key for config in configs)}."
            )
    return {name: configs.pop() for name, configs in fits.items()}
