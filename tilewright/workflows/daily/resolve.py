"""Combines a run's options with the settings and the files that they name. Writes nothing."""

import datetime as dt
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilewright.core.built_in_families import default_build_caps
from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError, UsageError, unknown_name_error
from tilewright.core.families import Family
from tilewright.core.files import stable_hash
from tilewright.core.ops import OPS, op_name
from tilewright.core.targets import Target
from tilewright.formats.text import read_lines
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.sampling.budget import (
    DEFAULT_OP_WEIGHTS,
    complete_op_weights,
    default_guided_rounds,
    parse_tier,
)
from tilewright.sampling.daily.rounds import SamplingSpec
from tilewright.suites import SUITES, SuiteSource
from tilewright.suites.fitting import in_stored_order
from tilewright.warehouse import queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.search_space import ProblemFilter
from tilewright.workflows.project import Project, find_file
from tilewright.workflows.suites import family_suite, find_suite, require_a_model

OP_WEIGHTS_NAME = "op_weights.json"

_SAME_AS_REPEATS = 5  # enough samples for `compare` to find a slowdown of 10%


class ResolvedOptions(NamedTuple):
    spec: SamplingSpec
    problem_filter: ProblemFilter
    notices: tuple[str, ...]


def resolve_options(
    project: Project,
    options: RunOptions,
    target: Target,
    date: dt.date,
    versions: Mapping[str, str],
    recorded: Sequence[Family] = (),
) -> ResolvedOptions:
    """Return what to sample and from which problems. Equal inputs give the same `spec.id`.

    `recorded` are the families of the table that is replayed, if one is.
    """
    if target.backend is None and not options.replay:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    settings, tier = project.settings.sampling, parse_tier(options.tier)
    if options.same_as and options.replay:
        raise TilewrightError("A replay takes its instances from the table. Leave out --same-as.")
    registry, named = project.families, family_names(project, options)
    names = [] if options.replay else _names_on(registry, named, target)
    families = tuple(recorded or (registry[name] for name in names))
    ops = list(dict.fromkeys([*OPS, *(family.op for family in families)]))
    only_ops = _only_ops(options, families if named and names else (), ops, target)
    if len(only_ops) == 1:
        options = replace(options, op=only_ops[0])
    fingerprints = tuple(
        registry.providers[name].fingerprint for name in names if name in registry.providers
    )
    weights, notices = _op_weights(project, options, ops, only_ops)
    budgeted = [family for family in families if family.op in weights]
    suites = _named_suites(project, options, budgeted)
    added = [] if options.replay else _added_suites(project, options, suites, budgeted)
    built_in = map(SuiteSource, SUITES if not suites and weights.keys() & OPS.keys() else ())
    problem_filter = ProblemFilter(
        target=target,
        suites=_in_stored_order(project, [*suites, *built_in, *added], budgeted),
        suites_are_named=bool(suites),
        ops=tuple(weights),
        named_families=tuple(named),
        families=families,
        max_us=1e3 * options.max_problem_ms if options.max_problem_ms else tier.max_us(target),
        max_us_is_explicit=bool(options.max_problem_ms),
        max_instances=tier.budget,
    )
    default_rounds = default_guided_rounds(tier.budget, _sampled_ops(suites, budgeted))
    rounds = (options.guided_rounds, settings.guided_rounds, default_rounds)
    guided_rounds = next(count for count in rounds if count is not None)
    op_caps = _op_caps(project, options, ops)
    build_caps = default_build_caps(target, tier.budget) | settings.max_builds
    if options.max_builds:
        build_caps = dict.fromkeys(registry, options.max_builds)
    # A suite's file is hashed by content: moving it changes nothing, and editing it adds rounds.
    contents = [
        [(p.key, w) for p, w in s.entries] if s.entries else s.name for s in (*suites, *added)
    ]
    family = ",".join(named) or None
    identity = (tier.budget, contents, family, options.seed, options.max_problem_ms, versions)
    repeats = options.repeats or (_SAME_AS_REPEATS if options.same_as else 1)
    # `repeats` is not hashed, so that asking for more of them only adds the missing rounds.
    extras = (*fingerprints, *filter(None, [options.same_as]))
    spec = SamplingSpec(
        id=stable_hash(
            identity, options.replay, weights, guided_rounds, op_caps, build_caps, *extras
        ),
        versions=versions,
        date=date,
        target=target,
        tier=tier.name,
        budget=None if options.same_as else tier.budget,
        seed=options.seed,
        guided_rounds=guided_rounds,
        op_weights=weights,
        op_caps=op_caps,
        build_caps=build_caps,
        same_as=options.same_as,
        repeats=repeats,
    )
    return ResolvedOptions(
        spec, problem_filter, (*notices, *(n for s in suites for n in s.notices))
    )


def _sampled_ops(suites: Sequence[SuiteSource], families: Sequence[Family]) -> set[str]:
    """Return the ops that have a family, and problems if only the user's suites are sampled."""
    ops = {family.op for family in families}
    if suites and all(suite.entries for suite in suites):
        return ops & {problem.op for suite in suites for problem, _ in suite.entries or ()}
    return ops


def family_names(project: Project, options: RunOptions) -> list[str]:
    """Return the families that `--family` names, sorted. A replayed table has its own."""
    parse = str.strip if options.replay else project.families.parse
    return sorted({parse(name) for name in (options.family or "").split(",") if name})


def _names_on(registry: FamilyRegistry, named: Sequence[str], target: Target) -> Sequence[str]:
    """Return the families to run, after checking that those that were named suit the target."""
    names = registry.names_on(target)
    for name in named:
        if not registry.runs_on(name, target):
            listed = ", ".join(names)
            raise TilewrightError(f"{name} does not run on {target.name}, which has: {listed}.")
    return named or names


def _only_ops(
    options: RunOptions, named: Sequence[Family], ops: Sequence[str], target: Target
) -> list[str]:
    """Return the ops to which `--op` or the `named` families limit the run, or else none."""
    op = options.op and _known_op(options.op, ops)
    for family in named:
        if op and op != family.op:
            raise TilewrightError(f"{family.name} is a family of {family.op}, not of {options.op}.")
    if op and op not in ops:
        hint = f" For another op, give it a family on {target.name} in tilewright.toml."
        raise UsageError(f"{unknown_name_error('op', op, ops)}{'' if options.replay else hint}")
    return [op] if op else [each for each in ops if any(each == f.op for f in named)]


def _known_op(text: str, ops: Collection[str]) -> str:
    """Return the one of `ops` that `text` names in any letter case, or else its own name."""
    name = op_name(text)
    return name if name in ops else next((op for op in ops if op.lower() == name.lower()), name)


def _all_ops(project: Project, ops: Collection[str], wanted: Collection[str]) -> Collection[str]:
    """Return `ops`, and if they lack one that is `wanted`, those of all the user's families too.

    A setting may be meant for a family that this run leaves out. Finding its op runs its file.
    """
    if all(_known_op(name, ops) in ops for name in wanted):
        return ops
    return dict.fromkeys([*ops, *(family.op for family in project.families.values())])


def _op_caps(project: Project, options: RunOptions, ops: Collection[str]) -> dict[str, int]:
    stated = {**project.settings.sampling.op_caps, **options.op_caps}
    ops = _all_ops(project, ops, stated)
    caps = {_known_op(op, ops): cap for op, cap in stated.items()}
    for op in caps.keys() - ops:
        error = unknown_name_error("op", op, ops)
        if op in options.op_caps:
            raise UsageError(f"--op-cap: {error}")
        raise TilewrightError(f"tilewright.toml: sampling.op_caps: {error}")
    return caps


def _op_weights(
    project: Project, options: RunOptions, ops: Sequence[str], only_ops: Sequence[str]
) -> tuple[Mapping[str, float], list[str]]:
    given = options.op_weights
    path = Path(given) if given else find_file(project.home, OP_WEIGHTS_NAME)
    stated = read_op_weights(path) if path else DEFAULT_OP_WEIGHTS
    known = ops if only_ops else _all_ops(project, ops, stated)
    stated = {_known_op(op, known): weight for op, weight in stated.items()}
    weights = complete_op_weights({op: stated[op] for op in stated if op in known}, ops)
    if len(only_ops) > 1 and all(op in weights for op in only_ops):
        return {op: weights[op] for op in only_ops}, []
    if only_ops:
        return dict.fromkeys(only_ops, 1.0), []
    if not weights:
        raise TilewrightError(f"{path} gives no weight above 0 to any of: {', '.join(ops)}.")
    return weights, [
        f"{path}: Tilewright has no op {op}; the others share its weight."
        for op in stated
        if op not in known
    ]


def _named_suites(
    project: Project, options: RunOptions, families: Sequence[Family]
) -> list[SuiteSource]:
    """Return the suites that the options name, or else those that the settings do."""
    names, folder, declared = options.suites, Path(), project.settings.suites
    if not names:
        names, folder = project.settings.sampling.suites, project.settings_folder
    defaults, model = options.read_options, options.model_options
    if options.dtype and not any(family.dims for family in families):
        try:
            parse_dtype(options.dtype)
        except TilewrightError as error:
            raise UsageError(f"--dtype: {error}") from error
    found = (find_suite(name, defaults, folder, model, declared, families) for name in names)
    require_a_model(model, suites := list(dict.fromkeys(found)))
    if not options.replay and all(suite.entries is None for suite in suites):
        if options.dtype or options.layout:
            raise TilewrightError(
                "--dtype and --layout fill in what a file of shapes leaves out, and built-in "
                "suites leave out nothing. Give --suite FILE, or drop them."
            )
        if options.dims:
            raise TilewrightError("--dims names the columns of a table. Give --suite FILE too.")
    return suites


def _added_suites(
    project: Project, options: RunOptions, named: Sequence[SuiteSource], families: Sequence[Family]
) -> list[SuiteSource]:
    """Return the suites that a run has without naming them: the settings', and families' own.

    A family's suite serves only if its op has no other. `--suite` turns off both kinds, unless
    `--family` names that family.
    """
    declared, ops = project.settings.suites, {family.op for family in families}
    added = [
        find_suite(name, options.read_options, declared=declared, families=families)
        for name, suite in declared.items()
        if suite.op in ops and not named
    ]
    covered = {problem.op for source in (*named, *added) for problem, _ in source.entries or ()}
    return added + [
        family_suite(family)
        for family in families
        if family.suite and family.op not in covered and (options.family or not options.suites)
    ]


def _in_stored_order(
    project: Project, suites: Sequence[SuiteSource], families: Sequence[Family]
) -> tuple[SuiteSource, ...]:
    """Give named problems the keys under which the warehouse will store their results."""
    if not any(family.dims for family in families):
        return tuple(suites)
    with connect_readonly(project.home) as connection:
        orders = queries.dim_orders(connection)
    for family in families:
        orders.setdefault((family.op, frozenset(family.dims)), family.dims)
    return tuple(
        replace(
            s, entries=s.entries and tuple((in_stored_order(p, orders), w) for p, w in s.entries)
        )
        for s in suites
    )


def read_op_weights(path: Path) -> dict[str, float]:
    """Read how a budget is split over ops. Composable Kernel's own file loads unchanged."""
    try:
        document = json.loads("".join(read_lines(path)))
    except ValueError as error:
        raise TilewrightError(f"{path} is not valid JSON: {error}.") from error
    entries = document.get("weights", document) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise TilewrightError(f'{path} must look like {{"weights": {{"gemm": 0.7, "fft": 0.3}}}}.')
    weights: dict[str, float] = {}
    for name, weight in entries.items():
        if entries is document and name in ("version", "description"):
            continue
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise TilewrightError(f"{path}: the weight of {name} is {weight!r}. Give 0 or more.")
        weights[op_name(name)] = weights.get(op_name(name), 0) + weight
    return weights
