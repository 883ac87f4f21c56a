"""Print how well the sampler fills two reference spaces, beside random sampling.

python -m benchmarks.sample_quality [SCORER]
"""

import argparse
import random
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from tabulate import tabulate

from tilewright.sampling.space_filling.table import sample_table

DEFAULT_SCORER = Path(__file__).resolve().parents[2] / "shared" / "tools" / "sample_quality.py"
BUDGET = 2_500
TARGETS = {
    "small: farthest row": "at most 0.75",
    "small: closest pair": "at least 0.5",
    "small: % seen, excluding earlier days": "at least 96",
    "small: CPU seconds": "about 1",
    "large: farthest row": "at most 1.4",
    "large: CPU seconds": "about 5",
}

Sampler = Callable[[pl.DataFrame, int, int, pl.DataFrame | None], pl.DataFrame]


def sample_randomly(
    rows: pl.DataFrame, budget: int, seed: int, seen: pl.DataFrame | None
) -> pl.DataFrame:
    if seen is not None:
        rows = rows.join(seen, on=rows.columns, how="anti", maintain_order="left")
    return rows[random.Random(seed).sample(range(len(rows)), min(budget, len(rows)))]


def greedy_seconds(points: np.ndarray) -> float:
    """Return the CPU time of plain farthest-point selection, to compare times across machines."""
    start = time.process_time()
    axes = np.ascontiguousarray(points.T, np.float32)
    gaps = np.full(len(points), np.inf, np.float32)
    for _ in range(BUDGET):
        row = gaps.argmax()
        np.minimum(gaps, sum(np.abs(axis - axis[row]) for axis in axes), out=gaps)
    return time.process_time() - start


def measure(
    sampler: Sampler, rows: pl.DataFrame, scorer: Any, seeds: Sequence[int], greedy_time_s: float
) -> dict[str, float]:
    """Return the mean quality and median CPU time of samples drawn with no history."""
    samples, seconds = [], []
    for seed in seeds:
        start = time.process_time()
        sample = sampler(rows, BUDGET, seed, None)
        seconds.append(time.process_time() - start)
        samples.append(sample.to_dicts())
    summary = scorer.summary(samples)
    return {
        "farthest row": summary["cover_max"],
        "closest pair": summary["min_pair_distance"],
        "CPU seconds": statistics.median(seconds),
        "CPU time / greedy's": statistics.median(seconds) / greedy_time_s,
    }


def percent_seen(sampler: Sampler, rows: pl.DataFrame, scorer: Any, seeds: Sequence[int]) -> float:
    seen = rows.clear()
    for seed in seeds:
        seen = pl.concat([seen, sampler(rows, BUDGET, seed, seen)])
    return float(100 * scorer.share_seen([seen.unique().to_dicts()]))


def compare(tool: dict[str, Any], days: int) -> list[list[object]]:
    seeds = tool["daily_seeds"](days)
    table: list[list[object]] = []
    for name in ("small", "large"):
        print(f"Sampling the {name} space", file=sys.stderr)
        space = tool["reference_space"](name)
        rows, scorer = pl.DataFrame(space), tool["Scorer"](space)
        greedy_time_s = greedy_seconds(scorer.coords)
        columns = []
        for sampler in (sample_randomly, sample_table):
            figures = measure(sampler, rows, scorer, seeds, greedy_time_s)
            if name == "small":
                figures["% seen, excluding earlier days"] = percent_seen(
                    sampler, rows, scorer, seeds
                )
            columns.append(figures)
        for figure in columns[0]:
            label = f"{name}: {figure}"
            table.append([label, *(column[figure] for column in columns), TARGETS.get(label)])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scorer", nargs="?", type=Path, default=DEFAULT_SCORER)
    parser.add_argument("--days", type=int, default=10, choices=range(1, 11), metavar="1..10")
    arguments = parser.parse_args()
    if not arguments.scorer.is_file():
        sys.exit(
            f"There is no scorer at {arguments.scorer}. Pass the path of the sample_quality.py "
            "that defines the reference spaces and their metrics."
        )
    table = compare(runpy.run_path(str(arguments.scorer)), arguments.days)
    headers = [f"Budget {BUDGET:,}, {arguments.days} days", "Random", "Tilewright", "Target"]
    print(tabulate(table, headers, tablefmt="github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
