"""Print what a policy loses to its model on sizes that neither saw, and the time to make both.

python -m benchmarks.distillation [--day DAY.jsonl.gz] [--folds N]

Each kernel's model is fitted to 2,000 timings that the sampler chose. The times are CPU seconds.
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.dense_tables import DATA, DenseTable
from benchmarks.pick_quality import FOLDS, KERNELS, OWN_SWEEP
from tilewright.core.families import Family
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops.base import Problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.learning.distill.distiller import distill
from tilewright.learning.family_timings import split_by_family
from tilewright.learning.model import fit_model
from tilewright.learning.timings import TimingTable
from tilewright.sampling.manifest import Round
from tilewright.tuning.rounds import run_rounds
from tilewright.tuning.rows import Row, timing_table

H100 = BUILT_IN_TARGETS["h100"]
BUDGET, LOW_EFFORT = 2000, 0.1
HEADER = (
    "| | Model | Policy | From a tenth of the sizes | Best of 4: model | Best of 4: policy "
    "| Fitting, s | Distilling, s |"
)


def sampled(table: DenseTable, problems: Sequence[Problem]) -> TimingTable:
    """Return the timings that the sampler's rounds choose among these problems."""
    outcomes: dict[str, dict[Config, Row]] = {}
    for row in table.rows.select("problem", "config", "status", "time_us").iter_rows(named=True):
        outcomes.setdefault(row["problem"], {})[parse_config(row["config"])] = row

    def measure(round_: Round) -> Iterator[Row]:
        return ({**outcomes[i.problem.key][i.config], "family": op} for i in round_.instances)

    op, dims = problems[0].op, problems[0].variant.dims
    family = Family(op, op, (), (), dims=dims, list_configs=lambda p, _: list(outcomes[p.key]))
    weights = dict.fromkeys(problems, 1.0)
    return timing_table(run_rounds([family], weights, H100, BUDGET, measure, audit=False))


def figures(timings: TimingTable, table: DenseTable, unseen: Sequence[Problem]) -> list[float]:
    """Return one line of the table."""
    start, variant = time.process_time(), unseen[0].variant
    model = fit_model(timings, H100.cu_count)
    fitted = time.process_time()
    policy = distill(model, variant)
    seconds = fitted - start, time.process_time() - fitted
    small = distill(model, variant, effort=LOW_EFFORT)
    lists = [
        model.rank(unseen, 4),
        *([each.rank(problem.sizes, 4) for problem in unseen] for each in (policy, small)),
    ]

    def best_of(count: int, ranked: Sequence[Sequence[Config]]) -> float:
        return statistics.geometric_mean(
            max(table.efficiency(problem, config) for config in configs[:count])
            for problem, configs in zip(unseen, ranked, strict=True)
        )

    return [*(best_of(1, each) for each in lists), *(best_of(4, e) for e in lists[:2]), *seconds]


def print_line(label: str, lines: Sequence[Sequence[float]]) -> None:
    means = np.mean(lines, axis=0)
    cells = [*(f"{value:.3f}" for value in means[:-2]), *(f"{value:.1f}" for value in means[-2:])]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument(
        "--day", type=Path, default=DATA.parents[1] / "examples/h100-daily.jsonl.gz"
    )
    parser.add_argument("--folds", type=int, choices=range(FOLDS + 1), default=FOLDS)
    options = parser.parse_args()
    print(HEADER, "|---" * 8 + "|", sep="\n")
    for name, dims in KERNELS.items() if options.folds else ():
        table, lines = DenseTable.read(DATA / f"{name}.parquet", dims), []
        for unseen in table.folds(FOLDS)[: options.folds]:
            timings = sampled(table, [p for p in table.problems if p not in unseen])
            lines.append(figures(timings, table, unseen))
        print_line(name, lines)

    sweep, rows = DenseTable.read(DATA / OWN_SWEEP), DenseTable.read(options.day).rows
    [day] = split_by_family(rows.filter(family="triton_splitk").with_columns(age=0))
    seen = set(rows["problem"])
    unseen = [problem for problem in sweep.problems if problem.key not in seen]
    print_line(f"GEMM, {options.day.name}", [figures(day.table(), sweep, unseen)])


if __name__ == "__main__":
    main()
