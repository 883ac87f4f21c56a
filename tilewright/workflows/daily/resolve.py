"""Turns what a user asks of a day into an order for sampling. Nothing here writes."""

import datetime as dt
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.ops import OPS, parse_op
from tilewright.core.targets import Target
from tilewright.formats.problems import ReadOptions
from tilewright.formats.text import read_lines
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.sampling.budget import DEFAULT_OP_WEIGHTS, parse_tier
from tilewright.sampling.daily.rounds import SamplingSpec
from tilewright.suites import SUITES
from tilewright.workflows.daily.search_space import ProblemFilter
from tilewright.workflows.project import Project, find_file
from tilewright.workflows.suites import SuiteSource, find_suite

# MERGED: `op_weights.json`: how a budget is split over ops. Composable Kernel's own loads as it is.

OP_WEIGHTS_NAME = "op_weights.json"


def read_op_weights(path: Path) -> tuple[dict[str, float], list[str]]:
    """The weight of each op that has one above 0, and a warning for each that Tilewright lacks."""
    try:
        document = json.loads("".join(read_lines(path)))
    except ValueError as error:
        raise TilewrightError(f"{path} is not valid JSON: {error}.") from error
    stated = document.get("weights", document) if isinstance(document, dict) else None
    if not isinstance(stated, dict):
        raise TilewrightError(f'{path} must look like {{"weights": {{"gemm": 0.7, "fft": 0.3}}}}.')
    weights: dict[str, float] = {}
    warnings = []
    for name, weight in stated.items():
        if stated is document and name in ("version", "description"):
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


# Each guided round refits the model, which a small budget does not repay three times.
_GUIDED_ROUNDS, _FEW_INSTANCES = 3, 2_000


@dataclass(frozen=True)
class RunOptions:
    """The flags of `run`, `plan` and `compile`. None is the settings' value, or the default."""

    tier: str = "smoke"
    suites: list[str] = field(default_factory=list)
    op: str | None = None
    family: str | None = None
    dtype: str | None = None
    layout: str | None = None
    seed: int = 0
    op_weights: str | None = None
    op_caps: dict[str, int] = field(default_factory=dict)
    max_builds: int | None = None
    max_problem_ms: float | None = None
    guided_rounds: int | None = None
    replay: str | None = None


@dataclass(frozen=True)
class ResolvedOptions:
    spec: SamplingSpec
    problem_filter: ProblemFilter
    notices: tuple[str, ...]


def resolve_options(
    project: Project,
    request: RunOptions,
    target: Target,
    date: dt.date,
    versions: Mapping[str, str],
) -> ResolvedOptions:
    if target.backend is None and not request.replay:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    settings, tier = project.settings.sampling, parse_tier(request.tier)
    family, only_op = request.family, request.op and parse_op(request.op)
    known = project.families
    names = [] if request.replay else known.names_on(target)  # a recorded table has its own
    if family and not request.replay:
        family = known.parse(family)
        only_op, names = _op_of_family(known, family, only_op, target), [family]
    fingerprints = tuple(
        known.providers[name].fingerprint for name in names if name in known.providers
    )
    weights, notices = _op_weights(project, request, only_op)
    suites = _find_suites(project, request)
    selection = ProblemFilter(
        target=target,
        suites=suites or tuple(map(SuiteSource, SUITES)),
        suites_are_named=bool(suites),
        ops=tuple(weights),
        family=family,
        families=tuple(known[name] for name in names),
        fingerprints=fingerprints,
        max_us=1e3 * request.max_problem_ms if request.max_problem_ms else tier.max_us(target),
        strict=bool(request.max_problem_ms),
    )
    usual_rounds = _GUIDED_ROUNDS if (tier.budget or 0) > _FEW_INSTANCES else 1
    rounds = (request.guided_rounds, settings.guided_rounds, usual_rounds)
    guided_rounds = next(count for count in rounds if count is not None)
    op_caps = settings.op_caps | {parse_op(op): cap for op, cap in request.op_caps.items()}
    build_caps = settings.max_builds
    if request.max_builds:
        build_caps = dict.fromkeys(known, request.max_builds)
    # A file counts by its contents, so moving it changes nothing and editing it adds rounds.
    contents = [[(p.key, w) for p, w in s.entries] if s.entries else s.name for s in suites]
    identity = (tier.budget, contents, family, request.seed, request.max_problem_ms, versions)
    order = SamplingSpec(
        id=stable_hash(
            identity, request.replay, weights, guided_rounds, op_caps, build_caps, *fingerprints
        ),
        versions=versions,
        date=date,
        target=target,
        tier=tier.name,
        budget=tier.budget,
        seed=request.seed,
        guided_rounds=guided_rounds,
        op_weights=weights,
        op_caps=op_caps,
        build_caps=build_caps,
    )
    return ResolvedOptions(order, selection, (*notices, *(n for s in suites for n in s.notices)))


def _op_of_family(known: FamilyRegistry, family: str, op: str | None, target: Target) -> str:
    if family not in known.names_on(target):
        names = ", ".join(known.names_on(target))
        raise TilewrightError(f"{family} does not run on {target.name}, which has: {names}.")
    if op and op != known[family].op:
        raise TilewrightError(f"{family} is a family of {known[family].op}, not of {op}.")
    return known[family].op


def _op_weights(
    project: Project, request: RunOptions, only_op: str | None
) -> tuple[Mapping[str, float], list[str]]:
    given = request.op_weights and Path(request.op_weights)
    path = given or find_file(project.home, OP_WEIGHTS_NAME)
    weights, warnings = read_op_weights(path) if path else (DEFAULT_OP_WEIGHTS, [])
    return ({only_op: 1.0}, []) if only_op else (weights, warnings)


def _find_suites(project: Project, request: RunOptions) -> tuple[SuiteSource, ...]:
    defaults = ReadOptions(request.dtype, request.layout)
    names, folder = request.suites, Path()
    if not names:
        names, folder = project.settings.sampling.suites, project.settings_folder
    suites = tuple(dict.fromkeys(find_suite(name, defaults, folder) for name in names))
    if (request.dtype or request.layout) and all(suite.entries is None for suite in suites):
        raise TilewrightError(
            "--dtype and --layout fill in what a file of shapes leaves out, and built-in suites "
            "leave out nothing. Give --suite FILE, or drop them."
        )
    return suites
