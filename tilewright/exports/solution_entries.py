"""The entries that TunableOp's CSV and hipBLASLt's override file are both written from."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.gemm import Gemm
from tilewright.core.solutions import FIRST_CHOICE, SOLUTION_AXIS
from tilewright.policy.policy import VariantPolicy

if TYPE_CHECKING:
    from tilewright.exports import FamilyData

DEFAULT = str(FIRST_CHOICE.axes[SOLUTION_AXIS])
IMPORTED_FAMILY = "tunableop"  # as `import` names the rows of TunableOp's own results


class SolutionEntry(NamedTuple):
    """One GEMM's solution, which holds only for the library build that `version` names."""

    problem: str
    solution: str  # DEFAULT, an index, or a name of TunableOp's
    time_us: float
    first_choice_us: float | None
    version: str

    @property
    def gemm(self) -> Gemm:
        gemm = parse_problem(self.problem)
        assert isinstance(gemm, Gemm)
        return gemm.with_row_major_c()


def names_a_solution(op: str, kernel: Config, pattern: str) -> bool:
    value = str(kernel.axes.get(SOLUTION_AXIS))
    return op == "gemm" and len(kernel.axes) == 1 and bool(re.fullmatch(pattern, value))


def collect_inputs(policy: VariantPolicy, data: "FamilyData") -> list[SolutionEntry]:
    """Return the entries of a variant. TunableOp has itself timed the default, for its own."""
    from tilewright.learning.evaluation.solutions import best_solutions

    if data.timings.family == IMPORTED_FAMILY:
        rows = data.timings.training.vstack(data.timings.audit).sort("problem", "age", "time_us")
        rows = rows.unique("problem", keep="first", maintain_order=True)
        entries = [
            SolutionEntry(problem, _solution(parse_config(config)), time_us, None, version)
            for problem, config, time_us, version in rows.select(
                "problem", "config", "time_us", "version"
            ).iter_rows()
        ]
    else:
        entries = [
            SolutionEntry(problem.key, _solution(best.config), *best[1:])
            for problem, best in best_solutions(data.timings).items()
        ]
    return [entry for entry in entries if parse_problem(entry.problem).variant == policy.variant]


def _solution(config: Config) -> str:
    return str(config.axes.get(SOLUTION_AXIS, DEFAULT))


def stored_entries(inputs: Mapping[str, Iterable[Sequence[Any]]]) -> list[SolutionEntry]:
    """Return the entries that `collect_inputs` gave for each variant. JSON makes them lists."""
    return [SolutionEntry(*entry) for entries in inputs.values() for entry in entries]


def revision(version: str) -> str:
    """Return the git revision in a version such as `100200-de5c1aebb6`, after any `hipblaslt-`."""
    return version.removeprefix("hipblaslt-").partition("-")[2]


def gain_summary(entries: Sequence[SolutionEntry]) -> str:
    gains = [e.first_choice_us / e.time_us for e in entries if e.first_choice_us]
    if not (better := [gain for gain in gains if gain > 1]):
        return (
            "None beats the default by more than noise." if gains else "They are TunableOp's own."
        )
    return (
        f"{len(better):,} beat the default by more than noise, by {geometric_mean(better) - 1:.1%} "
        "(geomean). The others keep the default."
    )
