"""Measures how often `compare --fail-on-slower` fails slowed and unchanged made-up builds.

python -m benchmarks.compare_gate [--trials N] [--seed S] [--test TEST]

A build has 40 instances, each timed five times. In a slowed build, one of them is 10% slower.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl
from tabulate import tabulate

from tilewright.warehouse.comparison import MODERATED_T, ComparisonCriteria, give_verdicts

INSTANCES, SLOWDOWN = 40, 1.10


@dataclass(frozen=True)
class Scenario:
    runs: int = 5
    samples: int = 1  # in each run
    run_noise: tuple[float, float] = (0.01, 0.01)  # each instance's is drawn from this range
    sample_noise: float = 0.0
    spikes: float = 0.0  # the share of samples that are 10% to 50% slower


SCENARIOS = {
    "five rows": Scenario(),
    "five samples in one row": Scenario(1, 5, (0, 0), 0.01),
    "five runs of 20 samples": Scenario(samples=20, sample_noise=0.005),
    "five rows, spikes in 5%": Scenario(spikes=0.05),
    "five rows, noise from 0.2% to 3%": Scenario(run_noise=(0.002, 0.03)),
    "three rows": Scenario(runs=3),
    "one run of 20 samples, 1% between runs": Scenario(1, 20, sample_noise=0.005),
}


def draw_pairs(scenario: Scenario, rng: np.random.Generator, slowdown: float) -> pl.DataFrame:
    """Return one build's times beside those of the build before it."""
    shape = INSTANCES, scenario.runs, scenario.samples
    noise = rng.uniform(*scenario.run_noise, (INSTANCES, 1, 1))
    columns: dict[str, object] = {}
    for side, factor in (("a", 1), ("b", slowdown)):
        samples = 100 + 100 * noise * rng.normal(size=(*shape[:2], 1))
        samples = samples * rng.normal(1, scenario.sample_noise, shape)
        samples *= np.where(rng.random(shape) < scenario.spikes, rng.uniform(1.1, 1.5, shape), 1)
        samples[0] *= factor
        times = np.median(samples, axis=2)
        columns[f"samples_{side}"] = samples.reshape(INSTANCES, -1).tolist()
        columns[f"times_{side}"] = times.tolist()
        columns[f"time_{side}_us"] = np.median(times, axis=1)
    labels = dict.fromkeys(("target", "family", "method", "config_a", "config_b"), pl.lit(""))
    return pl.DataFrame(columns).with_columns(
        **labels, problem=pl.row_index(), failed_a=False, failed_b=False
    )


def failure_rate(
    scenario: Scenario, criteria: ComparisonCriteria, slowdown: float, trials: int, seed: int
) -> float:
    """Return the share of builds in which the slowed instance, or else any, is called slower."""
    rng, failures = np.random.default_rng(seed), 0
    for _ in range(trials):
        rows = give_verdicts(draw_pairs(scenario, rng, slowdown), criteria)
        slower = rows.filter(verdict="slower")["problem"].to_list()
        failures += 0 in slower if slowdown > 1 else bool(slower)
    return failures / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=1_000, help="Development used seed 0.")
    parser.add_argument("--test", default=MODERATED_T)
    options = parser.parse_args()
    criteria = ComparisonCriteria(options.test, alpha=0.01 if options.test == MODERATED_T else 0.05)
    rows = [
        (
            name,
            100 * failure_rate(scenario, criteria, SLOWDOWN, options.trials // 4, options.seed),
            100 * failure_rate(scenario, criteria, 1, options.trials, options.seed),
        )
        for name, scenario in SCENARIOS.items()
    ]
    print(tabulate(rows, ("repeats", "% of slowed found", "% of unchanged failed"), floatfmt=".2f"))
    print("\nTarget, for five repeats with 1% noise: at least 95% found, and under 1% failed.")


if __name__ == "__main__":
    main()
