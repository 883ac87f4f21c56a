"""From suites to what sampling may choose from, and an account of what is left out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tilewright.core.errors import TilewrightError
from tilewright.core.families.base import Family, is_vendor
from tilewright.core.families.own import OwnFamily
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.sampling.daily.space import Choice, Space, mix
from tilewright.sampling.tiers import cannot_fit, expected_us
from tilewright.suites.base import Suite
from tilewright.suites.fft import PREFIX, one_device_note
from tilewright.workflows.suites import SuiteSource

# Someone who brings a suite wants those very problems timed, so they may cost much more.
_OWN_SUITE_ALLOWANCE = 100
_NO_KERNEL = "have no kernel"
_NO_KERNEL_CURE = (
    " Time those with their own library and `tilewright import` the results, or list only their "
    "sizes and give a --dtype that the target has."
)
_OWN_FAMILY_CURE = (
    " Give --suite a file of the problems that it does take; a table may have the columns dtype, "
    "layout and scaling beside m, n and k."
)


@dataclass(frozen=True)
class Selection:
    target: Target
    suites: tuple[SuiteSource, ...]
    named: bool  # whether the user chose the suites
    ops: tuple[str, ...]
    family: str | None
    families: tuple[Family, ...] = field(compare=False)
    fingerprints: tuple[str, ...]  # stand for users' families, which each project reads anew
    most_us: float
    strict: bool  # whether `most_us` is the user's own, and so holds for their suites too


@dataclass(frozen=True)
class Offer:
    spaces: Mapping[str, Space]
    left_out: Mapping[str, int]  # problems, by reason
    notes: Mapping[str, str]  # for the rows of some problems, by key


@lru_cache(maxsize=1)  # the command, then each asset, asks for the same one
def build_offer(selection: Selection) -> Offer:
    target, families = selection.target, selection.families
    left_out: Counter[str] = Counter()
    suites = []
    notes: dict[str, str] = {}
    for source in selection.suites:
        if source.name.startswith(PREFIX) and "fft" not in selection.ops:
            continue
        suite = _timeable(source, selection, families, left_out)
        suites.append(suite)
        if note := one_device_note(source.name):
            notes |= {problem.key: note for problem in suite.weights}
    mixed = mix(suites)
    for family in families:
        if isinstance(family, OwnFamily):
            _rehearse(family, mixed.get(family.op, {}), target)
    spaces = {
        op: _space(mixed[op], [family for family in families if family.op == op], target)
        for op in selection.ops
        if op in mixed
    }
    if not spaces:
        causes = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        cure = _NO_KERNEL_CURE if _NO_KERNEL in causes else ""
        if selection.family and selection.fingerprints:
            cure = _OWN_FAMILY_CURE
        raise TilewrightError(
            f"No problem can be timed on {target.name}: "
            f"{causes or 'the suites have none for ' + ' or '.join(selection.ops)}.{cure}"
        )
    return Offer(spaces, dict(left_out), notes)


def _timeable(
    source: SuiteSource, selection: Selection, families: Sequence[Family], left_out: Counter[str]
) -> Suite:
    target, most_us = selection.target, selection.most_us
    if source.entries is not None and not selection.strict:
        most_us *= _OWN_SUITE_ALLOWANCE
    too_long = f"would take over {most_us / 1e3:g} ms a launch (--max-problem-ms raises that)"
    suite = source.load()
    runnable: dict[Variant, bool] = {}
    # Only a user's family can take some sizes of a variant and not others.
    own = [family for family in families if isinstance(family, OwnFamily)]
    built_in = [family for family in families if not isinstance(family, OwnFamily)]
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
        if not (runnable[variant] or any(family.can_time(problem, target) for family in own)):
            left_out[_why_no_kernel(problem, selection)] += 1
        # Skipping costs no time, and its stored reason tells the user what became of the problem.
        elif expected_us(problem, target) <= most_us or (
            selection.named and cannot_fit(problem, target)
        ):
            kept[problem] = weight
        else:
            left_out[too_long] += 1
    return Suite(suite.name, suite.description, kept)


def _why_no_kernel(problem: Problem, selection: Selection) -> str:
    if selection.family and selection.fingerprints:  # a user's family has few of all the variants
        if selection.families[0].supports(problem.variant):
            return f"are refused by {selection.family} on {selection.target.name}"
        if not selection.named:
            return f"are of a dtype, layout or scaling that {selection.family} lacks"
    return f"{_NO_KERNEL} ({problem.op} {problem.variant.name})"


def _rehearse(family: OwnFamily, problems: Iterable[Problem], target: Target) -> None:
    """A mistake that would fail every instance is better met now than after a night of failures."""
    ours = (problem for problem in problems if family.can_time(problem, target))
    if problem := min(ours, key=lambda problem: problem.bytes_moved, default=None):
        family.rehearse(Instance(problem, family.name, family.configs(problem, target)[0]), target)


def _space(weights: Mapping[Problem, float], families: Sequence[Family], target: Target) -> Space:
    def offers(problem: Problem) -> list[Choice]:
        choices = [
            Choice(f.name, config) for f in families for config in f.configs(problem, target)
        ]
        return choices[:1] if cannot_fit(problem, target) else choices

    def accepts(problem: Problem, pick: Choice) -> bool:
        family = by_name.get(pick.family)
        return not (isinstance(family, OwnFamily) and family.refusal(problem, pick.config, target))

    by_name = {family.name: family for family in families}
    is_tunable = any(family.axes and not is_vendor(family.name) for family in families)
    return Space(weights, offers, is_tunable, families=by_name, accepts=accepts)
