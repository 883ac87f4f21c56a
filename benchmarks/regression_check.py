"""Counts the slowdowns that the regression check and two other rules find in made-up histories.

python -m benchmarks.regression_check [--seeds N] [--first-seed S] [--only SCENARIO]

Every history is stored in a warehouse of its own, and the findings are read from its view.
"""

import argparse
import datetime as dt
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tabulate import tabulate

from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.significance import SIGNIFICANCE_TESTS

SERIES, SLOWED, SAMPLES = 800, 80, 20
WATCHED_DAYS, LAST_DAYS = 30, 3  # for slowdowns to begin, and then to be confirmed
DRIFT_DAYS = 60
FIRST_DAY = dt.date(2025, 1, 1)
FIRST_SEED = 1_000  # the check's constants were chosen on seeds below 100

Alarms = set[tuple[int, int]]  # series and day
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scenario:
    quiet_days: int = 30
    noise: tuple[float, float] = (0.003, 0.015)
    spikes: float = 0.005  # of the timings, by 10% to 50%
    dips: float = 0.0
    second_spikes: float = 0.0  # of the spikes, repeated on the next day
    gaps: float = 0.0
    tail_dof: float = 1e9  # of Student's t
    on_one_day: bool = False
    slowdown: float = 1.10
    every: int = 0  # if set, the slowdown repeats after so many days, and has 60 days to be found
    on_second_day: bool = False
    config: str = '{"tile_m":64}'  # DAY stands for the day

    @property
    def days(self) -> int:
        return self.quiet_days + (DRIFT_DAYS if self.every else WATCHED_DAYS + LAST_DAYS)


SCENARIOS = {
    "spikes in 0.5%": Scenario(),
    "spikes in 2%": Scenario(spikes=0.02),
    "3 days of history": Scenario(quiet_days=3),
    "spikes both ways": Scenario(dips=0.005),
    "a fifth of spikes last 2 days": Scenario(second_spikes=0.2),
    "30% of days missing": Scenario(gaps=0.3),
    "no noise": Scenario(noise=(0, 0)),
    "heavy tails": Scenario(tail_dof=3),
    "all on one day": Scenario(on_one_day=True),
    "drift of 0.25% a day": Scenario(slowdown=1.0025, every=1),
    "drift from the first day": Scenario(quiet_days=0, slowdown=1.0025, every=1),
    "3.5% more every 20 days": Scenario(slowdown=1.035, every=20),
    "30% on the second day": Scenario(slowdown=1.3, on_second_day=True),
    "winners with new ids each day": Scenario(config='{"solution_id":DAY}'),
    "winners with new tiles each day": Scenario(config='{"tile_m":DAY}'),
}


def history(scenario: Scenario, seed: int) -> tuple[Floats, Alarms]:
    """Return samples by series, day and trial, and where each slowdown is first measured."""
    rng = np.random.default_rng(seed)
    shape = SERIES, scenario.days
    noise = rng.uniform(*scenario.noise, (SERIES, 1))
    # Half of a day's variance is shared by its trials. The rest is the scatter of their median.
    logs = np.log(rng.uniform(20, 2000, (SERIES, 1)))
    logs = logs + noise * rng.standard_t(scenario.tail_dof, shape) / np.sqrt(2)
    spikes = (rng.random(shape) < scenario.spikes) * np.log(rng.uniform(1.1, 1.5, shape))
    spikes[:, 1:] += (spikes * (rng.random(shape) < scenario.second_spikes))[:, :-1]
    logs += spikes - (rng.random(shape) < scenario.dips) * np.log(rng.uniform(1.1, 1.5, shape))
    logs[rng.random(shape) < scenario.gaps] = np.nan

    truth = set()
    days = scenario.quiet_days + rng.integers(WATCHED_DAYS, size=SLOWED)
    if scenario.every or scenario.on_one_day:
        days[:] = scenario.quiet_days if scenario.every else days[0]
    if scenario.on_second_day:
        days = days[: SLOWED // 8] * 0 + 1  # few, since they all come on one day
    for series, day in enumerate(days):
        if len(timed := day + np.flatnonzero(~np.isnan(logs[series, day:]))) >= 2:
            steps = 1 + np.arange(scenario.days - day) // (scenario.every or scenario.days)
            logs[series, day:] += steps * np.log(scenario.slowdown)
            truth.add((series, int(timed[0])))
    trials = noise[..., None] * np.sqrt(SAMPLES / np.pi) * rng.normal(size=(*shape, SAMPLES))
    return np.exp(logs[..., None] + trials), truth


def tilewright(samples: Floats, config: str) -> dict[str, Alarms]:
    """Return the regression check's final findings, and all that were open on any day."""
    times = np.median(samples, axis=2)
    series, day = np.nonzero(~np.isnan(times))
    labels = {"source": "made up", "target": "toy", "family": "toy", "status": "ok"}
    rows = pl.DataFrame({"m": series, "day": day, "time_us": times[series, day]}).select(
        *("m", "time_us", pl.row_index("line")),
        *(pl.lit(value).alias(name) for name, value in labels.items()),
        *(pl.lit(None, pl.String).alias(name) for name in ("host", "raw", "quarantine_reason")),
        problem=pl.format("gemm:fp16:rcr:{}x8x8", "m"),
        config=pl.col("day").cast(pl.String).str.replace(".+", config.replace("DAY", "${0}")),
        version=pl.format("nightly-{}", "day"),  # so that versions give no hint
        date=pl.lit(FIRST_DAY) + pl.duration(days="day"),
        date_assumed=False,
        measured_at=pl.lit(None, pl.Datetime),
    )
    # What was open on any day is what a daily check would have raised, even if it then cleared.
    ever_open = """
        SELECT m, make_timestamp(onset)::DATE FROM series_events
        JOIN series_rows ON series_rows.row_id = series_events.row_id::UUID WHERE state = 'open'
        """
    queries = {"Tilewright": "SELECT m, date FROM regressions", "Tilewright, day by day": ever_open}
    with tempfile.TemporaryDirectory() as folder:
        store.add_loads(home := Home(Path(folder)), [rows])
        with connect_readonly(home) as connection:
            found = {name: connection.execute(sql).fetchall() for name, sql in queries.items()}
    return {name: {(m, (d - FIRST_DAY).days) for m, d in rows} for name, rows in found.items()}


def conbench(samples: Floats) -> Alarms:
    """Return the alarms of conbench's rule: a z-score over 5 against the last 100 results."""
    times, alarms = np.median(samples, axis=2), set()
    for day in range(2, times.shape[1]):
        earlier = np.ma.masked_invalid(times[:, max(0, day - 100) : day])
        z = (times[:, day] - earlier.mean(axis=1)) / earlier.std(axis=1, ddof=1)
        alarms |= {(int(series), day) for series in np.flatnonzero(z.filled(0) > 5)}
    return alarms


def rocfft_perf(samples: Floats) -> Alarms:
    """Return the alarms of Mood's test against the previous run, at 0.05 after Bonferroni."""
    last, alarms = samples[:, 0].copy(), set()
    for day in range(1, samples.shape[1]):
        now = samples[:, day]
        with np.errstate(invalid="ignore"):
            p = SIGNIFICANCE_TESTS["mood"](last, now)
        slower = (p < 0.05 / SERIES) & (np.median(now, axis=1) > np.median(last, axis=1))
        alarms |= {(int(series), day) for series in np.flatnonzero(slower)}
        last = np.where(np.isnan(now), last, now)
    return alarms


def score(scenario: Scenario, seeds: range) -> list[tuple[str, float, float]]:
    """Return each rule's percentage found (a step on its right day) and monthly false alarms."""
    found, false_alarms, total = Counter[str](), Counter[str](), 0
    for seed in seeds:
        samples, truth = history(scenario, seed)
        rules = tilewright(samples, scenario.config)
        rules |= {"conbench": conbench(samples), "rocfft-perf": rocfft_perf(samples)}
        onsets, total = dict(truth), total + len(truth)
        for name, alarms in rules.items():
            late = {series for series, day in alarms if day >= onsets.get(series, np.inf)}
            found[name] += len(late if scenario.every else alarms & truth)
            # An alarm on a slowed series, from two days early on, is only dated wrongly.
            false_alarms[name] += sum(
                day < onsets.get(series, np.inf) - 2 for series, day in alarms
            )
    months = len(seeds) * scenario.days / 30
    return [(name, 100 * found[name] / total, false_alarms[name] / months) for name in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--only", choices=SCENARIOS)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    rows = [
        (name, *row)
        for name in ([arguments.only] if arguments.only else SCENARIOS)
        for row in score(SCENARIOS[name], seeds)
    ]
    headers = ("history", "rule", "% found", "false alarms in 30 days")
    print(tabulate(rows, headers, floatfmt=("", "", ".1f", ".2f")))
    print("\nTarget: at least 95% found, with at most 1 false alarm when checked day by day.")


if __name__ == "__main__":
    main()
