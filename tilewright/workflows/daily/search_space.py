"""From suites to what sampling may choose from, and an account of what is left out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family, UserFamily, is_vendor
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.sampling.budget import exceeds_memory, rough_time_us
from tilewright.sampling.daily.op_space import Candidate, OpSearchSpace, mix_suites
from tilewright.suites.base import Suite
from tilewright.suites.fft import FFT_PREFIX, one_device_note
from tilewright.workflows.suites import SuiteSource

# Someone who brings a suite wants those very problems timed, so they may cost much more.
_USER_SUITE_COST_FACTOR = 100
_NO_KERNEL = "have no kernel"
_NO_KERNEL_HINT = (
    " Time those with their own library and `tilewright import` the results, or list only their "
    "sizes and give a --dtype that the target has."
)
_USER_FAMILY_HINT = (
    " Give --suite a file of the problems that it does take; a table may have the columns dtype, "
    "layout and scaling beside m, n and k."
)


@dataclass(frozen=True)
class ProblemFilter:
    target: Target
    suites: tuple[SuiteSource, ...]
    suites_are_named: bool  # whether the user chose the suites
    ops: tuple[str, ...]
    family: str | None
    families: tuple[Family, ...] = field(compare=False)
    fingerprints: tuple[str, ...]  # stand for users' families, which each project reads anew
    max_us: float
    strict: bool  # whether `most_us` is the user's own, and so holds for their suites too


@dataclass(frozen=True)
class SearchSpace:
    spaces: Mapping[str, OpSearchSpace]
    left_out: Mapping[str, int]  # problems, by reason
    notes: Mapping[str, str]  # for the rows of some problems, by key


@lru_cache(maxsize=1)  # the command, then each asset, asks for the same one
def build_search_space(selection: ProblemFilter) -> SearchSpace:
    target, families = selection.target, selection.families
    left_out: Counter[str] = Counter()
    suites = []
    notes: dict[str, str] = {}
    for source in selection.suites:
        if source.name.startswith(FFT_PREFIX) and "fft" not in selection.ops:
            continue
        suite = _filter_suite(source, selection, families, left_out)
        suites.append(suite)
        if note := one_device_note(source.name):
            notes |= {problem.key: note for problem in suite.weights}
    mixed = mix_suites(suites)
    for family in families:
        if isinstance(family, UserFamily):
            _dry_run_family(family, mixed.get(family.op, {}), target)
    spaces = {
        op: _op_search_space(mixed[op], [family for family in families if family.op == op], target)
        for op in selection.ops
        if op in mixed
    }
    if not spaces:
        causes = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        cure = _NO_KERNEL_HINT if _NO_KERNEL in causes else ""
        if selection.family and selection.fingerprints:
            cure = _USER_FAMILY_HINT
        raise TilewrightError(
            f"No problem can be timed on {target.name}: "
            f"{causes or 'the suites have none for ' + ' or '.join(selection.ops)}.{cure}"
        )
    return SearchSpace(spaces, dict(left_out), notes)


def _filter_suite(
    source: SuiteSource,
    selection: ProblemFilter,
    families: Sequence[Family],
    left_out: Counter[str],
) -> Suite:
    target, most_us = selection.target, selection.max_us
    if source.entries is not None and not selection.strict:
        most_us *= _USER_SUITE_COST_FACTOR
    too_long = f"would take over {most_us / 1e3:g} ms a launch (--max-problem-ms raises that)"
    suite = source.load()
    runnable: dict[Variant, bool] = {}
    # Only a user's family can take some sizes of a variant and not others.
    own = [family for family in families if isinstance(family, UserFamily)]
    built_in = [family for family in families if not isinstance(family, UserFamily)]
    kept = {}
    for problem, weight in suite.weights.items():
        if problem.op not in selection.ops:
            if source.entries is not None:
                left_out[f"are {problem.op}, which gets no budget"] += 1
            continue
        if (variant := problem.variant) not in runnable:
            runnable[variant] = any(
                family.configs(problem, target) for family in built_in if family.op == problem.op
            )
        if not (runnable[variant] or any(family.has_configs(problem, target) for family in own)):
            left_out[_why_no_kernel(problem, selection)] += 1
        # Skipping costs no time, and its stored reason tells the user what became of the problem.
        elif rough_time_us(problem, target) <= most_us or (
            selection.suites_are_named and exceeds_memory(problem, target)
        ):
            kept[problem] = weight
        else:
            left_out[too_long] += 1
    return Suite(suite.name, suite.description, kept)


def _why_no_kernel(problem: Problem, selection: ProblemFilter) -> str:
    if selection.family and selection.fingerprints:  # a user's family has few of all the variants
        if selection.families[0].supports_variant(problem.variant):
            return f"are refused by {selection.family} on {selection.target.name}"
        if not selection.suites_are_named:
            return f"are of a dtype, layout or scaling that {selection.family} lacks"
    return f"{_NO_KERNEL} ({problem.op} {problem.variant.name})"


def _dry_run_family(family: UserFamily, problems: Iterable[Problem], target: Target) -> None:
    """A mistake that would fail every instance is better met now than after a night of failures."""
    ours = (problem for problem in problems if family.has_configs(problem, target))
    if problem := min(ours, key=lambda problem: problem.bytes_moved, default=None):
        family.dry_run(Instance(problem, family.name, family.configs(problem, target)[0]), target)


def _op_search_space(
    weights: Mapping[Problem, float], families: Sequence[Family], target: Target
) -> OpSearchSpace:
    def offers(problem: Problem) -> list[Candidate]:
        choices = [
            Candidate(f.name, config) for f in families for config in f.configs(problem, target)
        ]
        return choices[:1] if exceeds_memory(problem, target) else choices

    def accepts(problem: Problem, pick: Candidate) -> bool:
        family = by_name.get(pick.family)
        return not (
            isinstance(family, UserFamily) and family.rejection_reason(problem, pick.config, target)
        )

    by_name = {family.name: family for family in families}
    is_tunable = any(family.axes and not is_vendor(family.name) for family in families)
    return OpSearchSpace(weights, offers, is_tunable, families=by_name, is_runnable=accepts)
