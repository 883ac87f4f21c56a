"""The section on how many problems and configs have been timed, and how much of each suite."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl

from tilewright.core.log import pluralise
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.report import charts
from tilewright.report.blocks import Block, Cell, Chart, Columns, Headline, Section, Table
from tilewright.report.cells import code, number, share, text, truncation_note
from tilewright.report.scope import Scope
from tilewright.suites import SUITES
from tilewright.suites.fft import FFT_PREFIX as FFT_PREFIX

_MAX_FAMILIES = 40
_MAX_DAYS = 90
_DAY_MS = 86_400_000
_INTRO = "Counts the valid timings at the current versions, which are the data for training."


def section(scope: Scope) -> Section:
    problems = scope.best["problem"].n_unique()
    instances = pluralise(int(scope.best["candidates"].sum()), "instance")
    blocks: list[Block] = [_families(scope.best), Columns([_activity(scope.days), _suites(scope)])]
    headline = Headline("Problems covered", f"{problems:,}", f"by {instances}")
    return Section("coverage", "Coverage", _INTRO, blocks, headline)


def _families(best: pl.DataFrame) -> Table:
    timed = pl.col("candidates")
    families = best.group_by("name", "op").agg(
        problems=pl.len(),
        instances=timed.sum(),
        median=timed.median(),
        wide=(timed >= pl.col("wide")).sum(),
        has_choice=pl.col("config").ne("{}").any(),
    )
    families = families.sort("instances", "name", "op", descending=[True, False, False])
    rows = [
        [
            *(code(family["name"]), text(family["op"])),
            *(number(family[name], ",.0f") for name in ("problems", "instances", "median")),
            _share_timed_widely(family),
        ]
        for family in families.head(_MAX_FAMILIES).iter_rows(named=True)
    ]
    columns = ["Family", "Op", "Problems", "Instances", "Median configs", "Timed widely"]
    caption = (
        f"Timed widely is the share of problems with {MIN_TIMED_CONFIGS} configs or more timed, or "
        "most of a smaller family's. With fewer, the true best was probably never timed."
    )
    caption += truncation_note(len(rows), len(families), "best_configs")
    return Table("", columns, rows, caption)


def _share_timed_widely(family: Mapping[str, Any]) -> Cell:
    if not family["has_choice"]:
        return text("No configs to choose from")
    if family["instances"] == family["problems"]:
        return text("One config each, as in a tuner's list of winners")
    return share(family["wide"], family["problems"])


def _activity(days: pl.DataFrame) -> Chart:
    shown = days.tail(_MAX_DAYS)
    dates = shown["date"].to_list()
    bars = [
        charts.trace(
            "bar",
            name.capitalize(),
            [(date, f"{count:,} {name}") for date, count in zip(dates, shown[name], strict=True)],
            x=dates,
            y=shown[name].to_list(),
            marker={"color": colour},
            width=0.8 * _DAY_MS * max(1, (dates[-1] - dates[0]).days / 200),
        )
        for name, colour in (("timings", charts.BLUE), ("failures", charts.RED))
    ]
    caption = ""
    if len(shown) < len(days):
        caption = f"The last {len(shown)} of {len(days):,} days with results are shown."
    figure = charts.figure(bars, charts.date_axis(dates), charts.axis("Rows"), barmode="stack")
    return Chart("Rows each day", figure, caption)


def _suites(scope: Scope) -> Table:
    timed = set(scope.best["problem"])
    user_suites = scope.query(
        "SELECT suite, problem, calls FROM call_counts WHERE target = $target ORDER BY suite"
    )
    rows = [
        _suite(name, dict(entries.select("problem", "calls").iter_rows()), timed)
        for (name,), entries in user_suites.group_by("suite", maintain_order=True)
    ]
    if scope.best.drop_nulls("layout")["op"].ne("fft").any():
        built_in = _built_in_suites().items()
        rows += [_suite(name, weights, timed) for name, weights in built_in if timed & {*weights}]
    caption = (
        "Counts problems timed by any family. Your suites come first, then each built-in one that "
        "has a timed problem. The FFT suites are left out because they are slow to list."
    )
    return Table("Suites", ["Suite", "Problems timed", "By weight"], rows, caption)


def _suite(name: str, weights: Mapping[str, float], timed: set[str]) -> list[Cell]:
    done = [weight for problem, weight in weights.items() if problem in timed]
    counts = number(f"{len(done):,} of {len(weights):,}")
    return [code(name), counts, share(sum(done), sum(weights.values()))]


@cache
def _built_in_suites() -> dict[str, dict[str, float]]:
    return {
        name: {problem.key: weight for problem, weight in generate().weights.items()}
        for name, generate in SUITES.items()
        if not name.startswith(FFT_PREFIX)
    }
