"""Measures the time and memory of `tilewright plan` on a year of history, and on none.

    python -m benchmarks.plan_on_history [--days 365]

The history is a year of random legal instances, stored as skipped: planning needs to know only
what was tried, so no timing is made up. With no guided rounds, the round that is planned is all of
the daily tier but its audits.
"""

import argparse
import datetime as dt
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl

from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.sampling.budget import DEFAULT_OP_WEIGHTS, split_by_weight
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import ImportOverrides, read_load
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.project import Project

TARGET, DAILY = BUILT_IN_TARGETS["gfx942"], 8_000


def store_history(home: Home, days: int) -> None:
    today, rng = dt.date.today(), random.Random(0)
    run = DailyRun(Project.open(home), TARGET, today, RunOptions(tier="daily"), local=False)
    rows = []
    for op, share in split_by_weight(DAILY * days, DEFAULT_OP_WEIGHTS).items():
        space = run.search_space.spaces[op]
        for problem, count in split_by_weight(share, dict.fromkeys(space.weights, 1)).items():
            for candidate in rng.choices(space.candidates(problem), k=count):
                rows.append(
                    (today - dt.timedelta(rng.randint(1, days)), problem.key, *candidate.key)
                )
    table = pl.DataFrame(rows, ["date", "problem", "family", "config"], orient="row")
    table = table.with_columns(status=pl.lit("skipped"), time_us=pl.lit(None, pl.Float64))
    path = home.root.with_suffix(".parquet")
    for month in table.sort("date").iter_slices(30 * DAILY):
        month.write_parquet(path)
        store.add_loads(home, [read_load(path, ImportOverrides(TARGET)).rows])


def plan(home: Home) -> tuple[float, float, float]:
    """Run the command, and return its wall seconds, CPU seconds and peak GB."""
    command = [str(Path(sys.executable).with_name("tilewright")), "plan", "--target", TARGET.name]
    command += ["--tier", "daily", "--guided-rounds", "0", "-o", f"{home.root}.json"]
    started = time.monotonic()
    process = subprocess.Popen(command, env=os.environ | {"TILEWRIGHT_HOME": str(home.root)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("tilewright plan failed")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    days = parser.parse_args().days
    with tempfile.TemporaryDirectory() as folder:
        empty, full = Home(Path(folder) / "empty"), Home(Path(folder) / "full")
        # In a process of its own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(store_history, full, days).result()
        figures = {"no history": plan(empty), f"{days * DAILY:,} rows": plan(full)}
    for name, (wall, cpu, memory) in figures.items():
        ratio = wall / figures["no history"][0]
        print(f"{name:>16}: {wall:5.1f} s ({ratio:.1f}x), {cpu:5.1f} s of CPU, {memory:.2f} GB")


if __name__ == "__main__":
    main()
