"""Combines a run's options with the settings and the files that they name. Writes nothing."""

import datetime as dt
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tilewright.core.built_in_families import default_build_caps
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.model_options import ModelOptions
from tilewright.core.ops import OPS, parse_op
from tilewright.core.targets import Target
from tilewright.formats.problems import ReadOptions
from tilewright.formats.text import read_lines
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.sampling.budget import DEFAULT_OP_WEIGHTS, parse_tier
from tilewright.sampling.daily.rounds import SamplingSpec
from tilewright.suites import SUITES
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.search_space import ProblemFilter
from tilewright.workflows.project import Project, find_file
from tilewright.workflows.suites import SuiteSource, find_suite, require_a_model

OP_WEIGHTS_NAME = "op_weights.json"

# Each guided round refits the model. A small budget gains too little from three, so it gets one.
_GUIDED_ROUNDS, _SMALL_BUDGET = 3, 2_000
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
) -> ResolvedOptions:
    """Return what to sample and from which problems. Equal inputs give the same `spec.id`."""
    if target.backend is None and not options.replay:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    settings, tier = project.settings.sampling, parse_tier(options.tier)
    if options.same_as and options.replay:
        raise TilewrightError("A replay takes its instances from the table. Leave out --same-as.")
    registry, only_ops = project.families, [parse_op(options.op)] if options.op else []
    named = family_names(project, options)
    names = [] if options.replay else registry.names_on(target)  # a recorded table has its own
    if named and not options.replay:
        ops = {_op_of_family(registry, name, options.op, target) for name in named}
        only_ops, names = [op for op in OPS if op in ops], named
    family = ",".join(named) or None
    fingerprints = tuple(
        registry.providers[name].fingerprint for name in names if name in registry.providers
    )
    weights, notices = _op_weights(project, options, only_ops)
    suites = _find_suites(project, options)
    problem_filter = ProblemFilter(
        target=target,
        suites=suites or tuple(map(SuiteSource, SUITES)),
        suites_are_named=bool(suites),
        ops=tuple(weights),
        named_families=tuple(named),
        families=tuple(registry[name] for name in names),
        max_us=1e3 * options.max_problem_ms if options.max_problem_ms else tier.max_us(target),
        max_us_is_explicit=bool(options.max_problem_ms),
        max_instances=tier.budget,
    )
    default_rounds = _GUIDED_ROUNDS if (tier.budget or 0) > _SMALL_BUDGET else 1
    rounds = (options.guided_rounds, settings.guided_rounds, default_rounds)
    guided_rounds = next(count for count in rounds if count is not None)
    op_caps = settings.op_caps | {parse_op(op): cap for op, cap in options.op_caps.items()}
    build_caps = default_build_caps(target, tier.budget) | settings.max_builds
    if options.max_builds:
        build_caps = dict.fromkeys(registry, options.max_builds)
    # A suite's file is hashed by content: moving it changes nothing, and editing it adds rounds.
    contents = [[(p.key, w) for p, w in s.entries] if s.entries else s.name for s in suites]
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


def family_names(project: Project, options: RunOptions) -> list[str]:
    """Return the families that `--family` names, sorted. A replayed table has its own."""
    parse = str.strip if options.replay else project.families.parse
    return sorted({parse(name) for name in (options.family or "").split(",") if name})


def _op_of_family(registry: FamilyRegistry, family: str, op: str | None, target: Target) -> str:
    """Return the family's op, after checking that it suits the target and `--op`."""
    if family not in registry.names_on(target):
        names = ", ".join(registry.names_on(target))
        raise TilewrightError(f"{family} does not run on {target.name}, which has: {names}.")
    if op and parse_op(op) != registry[family].op:
        raise TilewrightError(f"{family} is a family of {registry[family].op}, not of {op}.")
    return registry[family].op


def _op_weights(
    project: Project, options: RunOptions, only_ops: list[str]
) -> tuple[Mapping[str, float], list[str]]:
    given = options.op_weights
    path = Path(given) if given else find_file(project.home, OP_WEIGHTS_NAME)
    weights, warnings = read_op_weights(path) if path else (DEFAULT_OP_WEIGHTS, [])
    if len(only_ops) > 1 and all(op in weights for op in only_ops):
        return {op: weights[op] for op in only_ops}, []
    return (dict.fromkeys(only_ops, 1.0), []) if only_ops else (weights, warnings)


def _find_suites(project: Project, options: RunOptions) -> tuple[SuiteSource, ...]:
    defaults = ReadOptions(options.dtype, options.layout)
    names, folder = options.suites, Path()
    if not names:
        names, folder = project.settings.sampling.suites, project.settings_folder
    model = ModelOptions(options.tp, options.ep, options.quantization)
    suites = tuple(dict.fromkeys(find_suite(name, defaults, folder, model) for name in names))
    require_a_model(model, suites)
    if (options.dtype or options.layout) and all(suite.entries is None for suite in suites):
        raise TilewrightError(
            "--dtype and --layout fill in what a file of shapes leaves out, and built-in suites "
            "leave out nothing. Give --suite FILE, or drop them."
        )
    return suites


def read_op_weights(path: Path) -> tuple[dict[str, float], list[str]]:
    """Read how a budget is split over ops. Composable Kernel's own file loads unchanged.

    Returns the weights above 0, and a warning for each op that Tilewright lacks.
    """
    try:
        document = json.loads("".join(read_lines(path)))
    except ValueError as error:
        raise TilewrightError(f"{path} is not valid JSON: {error}.") from error
    entries = document.get("weights", document) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise TilewrightError(f'{path} must look like {{"weights": {{"gemm": 0.7, "fft": 0.3}}}}.')
    weights: dict[str, float] = {}
    warnings = []
    for name, weight in entries.items():
        if entries is document and name in ("version", "description"):
            continue
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise TilewrightError(f"{path}: the weight of {name} is {weight!r}. Give 0 or more.")
        try:
            op = parse_op(name)
        except TilewrightError:
            warnings.append(f"{path}: Tilewright has no op {name}; the others share its weight.")
        else:
            weights[op] = weights.get(op, 0) + weight
    if not any(weights.values()):
        raise TilewrightError(f"{path} gives no weight above 0 to any of: {', '.join(OPS)}.")
    return {op: weights[op] for op in OPS if weights.get(op)}, warnings
