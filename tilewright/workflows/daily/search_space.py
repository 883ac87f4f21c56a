"""Builds a run's search space from its suites, and counts the problems that are left out."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.ops import OPS
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.sampling.budget import exceeds_memory, rough_time_us
from tilewright.sampling.daily.op_space import OpSearchSpace, Weights, mix_suites
from tilewright.sampling.daily.rounds import SamplingSpec
from tilewright.suites import SuiteSource
from tilewright.suites.base import Suite
from tilewright.suites.fft import FFT_PREFIX, one_device_note

# A user who supplies a suite wants those exact problems timed, so they may cost much more.
_USER_SUITE_COST_FACTOR = 100
_SWEEP_LAUNCHES = 8  # for one instance, on average, allowing for configs slower than the best
_SWEEP_OVERHEAD_US = 2_000.0  # for one instance
_MAX_SWEEP_INSTANCES = 10_000_000  # a round is held in memory
_DAY_S = 86_400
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
    """Says which problems of which suites a run may time."""

    target: Target
    suites: tuple[SuiteSource, ...]
    suites_are_named: bool  # whether the user chose the suites
    ops: tuple[str, ...]
    named_families: tuple[str, ...]  # empty unless the user chose them
    families: tuple[Family, ...]
    max_us: float  # the longest that one launch may be expected to take
    max_us_is_explicit: bool  # whether the user set it; it then applies to their suites too
    max_instances: int | None  # the tier's

    def allows_family(self, name: str) -> bool:
        return name in self.named_families or not self.named_families

    @property
    def user_family(self) -> Family | None:
        """The run's only family, if `--family` names one of the user's."""
        family = self.families[0] if len(self.named_families) == 1 else None
        return family if family and family.user_defined else None


@dataclass(frozen=True)
class SearchSpace:
    spaces: Mapping[str, OpSearchSpace]  # by op
    left_out: Mapping[str, int]  # the number of problems, by reason
    notes: Mapping[str, str]  # stored with a problem's rows, by its key
    instances: tuple[Instance, ...] = ()  # with `--same-as`, these are timed and nothing is sampled


def build_search_space(problem_filter: ProblemFilter) -> SearchSpace:
    """List the problems that pass the filter, for each op. Raises if there are none."""
    target, families = problem_filter.target, problem_filter.families
    left_out: Counter[str] = Counter()
    suites = []
    notes: dict[str, str] = {}
    for source in problem_filter.suites:
        if source.name.startswith(FFT_PREFIX) and "fft" not in problem_filter.ops:
            continue
        suite = _filter_suite(source, problem_filter, left_out)
        suites.append(suite)
        if note := one_device_note(source.name):
            notes |= {problem.key: note for problem in suite.weights}
    mixed = mix_suites(suites)
    for family in families:
        if family.user_defined:
            _dry_run_family(family, mixed.get(family.op, {}), target)
    spaces = {
        op: OpSearchSpace.of_families(mixed[op], [f for f in families if f.op == op], target)
        for op in problem_filter.ops
        if op in mixed
    }
    if not spaces:
        causes = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        hint = _NO_KERNEL_HINT if _NO_KERNEL in causes else ""
        if problem_filter.user_family:
            hint = _USER_FAMILY_HINT
        named = [family for family in families if family.dims and family.op in problem_filter.ops]
        if named and not OPS.keys() & problem_filter.ops:
            hint = f" {_sizes_hint(named[0])}"
        raise TilewrightError(
            f"No problem can be timed on {target.name}: "
            f"{causes or 'the suites have none for ' + ' or '.join(problem_filter.ops)}.{hint}"
        )
    _warn_about_named_families(problem_filter, mixed)
    return SearchSpace(spaces, dict(left_out), notes)


def _sizes_hint(family: Family) -> str:
    tags = "".join(f", and {name} {' or '.join(values)}" for name, values in family.tags.items())
    return (
        f"{family.name} takes the sizes {', '.join(family.dims)}{tags}. Give --suite a table of "
        f"them, or declare their ranges under [suites.{family.name}] in tilewright.toml."
    )


def _warn_about_named_families(
    problem_filter: ProblemFilter, weights: Mapping[str, Weights]
) -> None:
    """Say which of the user's families get no problems, or cannot be held to a limit on cost."""
    for family in problem_filter.families:
        if not family.dims or family.op not in problem_filter.ops:
            continue
        served = [
            problem for problem in weights.get(family.op, ()) if family.serves(problem.variant)
        ]
        if not served and not problem_filter.suites_are_named:
            log.warning(f"No suite has a problem of {family.op}. {_sizes_hint(family)}")
        target = problem_filter.target
        is_unknown = served and not rough_time_us(served[0], target, [family])
        if is_unknown and problem_filter.max_us_is_explicit:
            log.warning(
                f"{family.name} gives no flops or bytes, so --max-problem-ms leaves out none of "
                "its problems. --timeout still limits each instance."
            )


def _filter_suite(
    source: SuiteSource, problem_filter: ProblemFilter, left_out: Counter[str]
) -> Suite:
    """Return the suite's problems that can be timed, and count the others in `left_out`."""
    families = problem_filter.families
    target, max_us = problem_filter.target, problem_filter.max_us
    if source.entries is not None and not problem_filter.max_us_is_explicit:
        max_us *= _USER_SUITE_COST_FACTOR
    too_long = f"would take over {max_us / 1e3:g} ms a launch (--max-problem-ms raises that)"
    suite = source.load()
    has_kernel: dict[Variant, bool] = {}
    # A built-in family supports all sizes of a variant or none, so it is asked once for each.
    user_families = [family for family in families if family.user_defined or family.list_configs]
    built_in = [family for family in families if family not in user_families]
    kept = {}
    for problem, weight in suite.weights.items():
        if problem.op not in problem_filter.ops:
            if source.entries is not None:
                is_known = problem.op in OPS or any(f.op == problem.op for f in families)
                lack = "gets no budget" if is_known else "no family of this run times"
                left_out[f"are {problem.op}, which {lack}"] += 1
            continue
        if (variant := problem.variant) not in has_kernel:
            has_kernel[variant] = any(
                family.configs(problem, target) for family in built_in if family.op == problem.op
            )
        if not (
            has_kernel[variant]
            or any(family.has_configs(problem, target) for family in user_families)
        ):
            left_out[_why_no_kernel(problem, problem_filter)] += 1
        # A named problem that is too large is kept: skipping it is free, and stores the reason.
        elif rough_time_us(problem, target, families) <= max_us or (
            problem_filter.suites_are_named and exceeds_memory(problem, target, families)
        ):
            kept[problem] = weight
        else:
            left_out[too_long] += 1
    return Suite(suite.name, suite.description, kept)


def _why_no_kernel(problem: Problem, problem_filter: ProblemFilter) -> str:
    if family := problem_filter.user_family:  # it supports few variants, so do not list the rest
        if family.serves(problem.variant):
            return f"are refused by {family.name} on {problem_filter.target.name}"
        if not problem_filter.suites_are_named:
            return f"are of a dtype, layout or scaling that {family.name} lacks"
    variant = problem.variant
    sizes = "" if variant.has_shape else f", with the sizes {', '.join(variant.dims)}"
    return f"{_NO_KERNEL} ({problem.op} {variant.name}{sizes})"


def _dry_run_family(family: Family, problems: Iterable[Problem], target: Target) -> None:
    """Try the family's smallest problem with no device, to report a mistake before any timing."""
    runnable = (problem for problem in problems if family.has_configs(problem, target))
    if problem := min(runnable, key=lambda p: p.bytes_moved or math.prod(p.sizes), default=None):
        family.dry_run(Instance(problem, family.name, family.configs(problem, target)[0]), target)


def check_sweep(spec: SamplingSpec, search_space: SearchSpace, yes: bool) -> None:
    """Log the size of a run with no budget. Raises if too large, or too long without `yes`."""
    target, instances, seconds = spec.target, 0, 0.0
    for op, space in search_space.spaces.items():
        count, total_us, families = 0, 0.0, list(space.families.values())
        for problem in space.weights:
            configs = len(space.candidates(problem))
            fits = not exceeds_memory(problem, target, families)
            launch_us = rough_time_us(problem, target, families) if fits else 0
            count += configs
            total_us += configs * (_SWEEP_LAUNCHES * launch_us + _SWEEP_OVERHEAD_US)
        timed = min(count, spec.op_caps.get(op, count))
        instances += timed
        seconds += total_us / 1e6 * timed / count
    log.info(
        f"The {spec.tier} tier on {target.name} is {instances:,} instances, which should take "
        f"roughly {_rough_duration(seconds)} plus compiling."
    )
    if instances > _MAX_SWEEP_INSTANCES:
        raise TilewrightError("That is too many for one run. Narrow it with --suite or --op.")
    if seconds > _DAY_S and not yes:
        raise TilewrightError("That is over a day. Add --yes, or narrow it with --suite or --op.")
    log.info("Listing them all in the manifest, which takes about a minute for each million.")


def _rough_duration(seconds: float) -> str:
    units = (("days", _DAY_S), ("hours", 3600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{max(seconds / length, 2):,.0f} {name}"
