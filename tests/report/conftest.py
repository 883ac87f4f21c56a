"""Builds one home: a fortnight of results on one target, and a target for each special case."""

import datetime as dt
import itertools
import json
import random

import polars as pl
import pytest

from tests.report.made_up import CRASHES, DAYS, HOSTILE, LAST, SLOW, SLOW_FROM
from tilewright.core.targets import Target
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary
from tilewright.report.page import build_tab
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import read_load
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project


def row(problem, time_us, date=LAST, tile=64, split_k=1, **columns):
    config = {"tile_m": tile, "tile_n": 64, "split_k": split_k} if tile else {}
    usual = {"target": "toy", "cu_count": 64, "family": "toy", "version": "1.0", "method": "cold"}
    facts = {"date": str(date), "problem": problem, "config": config, "time_us": time_us}
    return usual | facts | {"status": "ok" if time_us else "crashed"} | columns


def sentinels():
    rng = random.Random(0)
    for date in DAYS:
        version = HOSTILE if date >= SLOW_FROM else "1.0"
        for m in range(64, 84):
            problem, time_us = f"gemm:fp16:rcr:{m}x64x64", 10 * rng.gauss(1, 0.002)
            time_us *= 1.25 if problem == SLOW and date >= SLOW_FROM else 1
            if problem == CRASHES and date >= DAYS[-2]:
                yield row(problem, None, date, version=version, error=f"{HOSTILE} at {date.day}")
            else:
                yield row(problem, time_us, date, version=version)


def last_day():
    yield row("gemm:fp16:rcr:70x64x64", 5.0, tile=32, version=HOSTILE)
    yield row("gemm:fp16:rcr:71x64x64", 99.0, version=HOSTILE, disturbed=True)
    yield row("gemm:fp16:rcr:72x64x64", 2.0, version=HOSTILE, method="hot")
    yield row("gemm:fp16:rcr:73x64x64", -3.0)
    for split_k in range(1, 13):
        time_us = 100.0 + abs(split_k - 8)
        yield row("gemm:fp16:rcr:1000x1000x1000", time_us, LAST, 128, split_k, family=HOSTILE)
    yield row("gemm:fp16:rcr:16x16x16", 4.0, tile=16, family=HOSTILE)


def other_targets():
    for length in (1, 64, 4096):
        problem = (
            f"fft:complex_forward_len_{length}_single_op_batch_1_istride_1_CI_ostride_1_CI"
            f"_idist_{length}_odist_{length}_ioffset_0_0_ooffset_0_0"
        )
        yield row(problem, 3.0, DAYS[0], None, target="ffts", family="vendor_fft")
    for m in range(1, 9):
        yield row(f"gemm:bf16:rcr:{m}x512x512", 5.0 + m, DAYS[1], 16 * m, target="winners")
    for date, m in itertools.product(DAYS[:-1], range(1, 31)):
        time_us = 13.0 if DAYS[7] <= date <= DAYS[9] or (date, m) == (DAYS[-2], 1) else 10.0
        evening = f"{date + dt.timedelta(days=1)}T02:00Z"  # west of Greenwich
        yield row(
            f"gemm:fp16:rcr:{m}x64x64", time_us, date, target="throttled", measured_at=evening
        )
    for date in DAYS[3:5]:
        yield row(SLOW, 10.0, date, target="busy", disturbed=date == DAYS[4])
    for rows, cols in itertools.product((1, 2, 64, 100), (16, 20, 4096, 5000)):
        config = {"ROWS": 1 if rows < 64 else 8, "warps": 4}
        problem = f"norm:causal=true:rows={rows}:cols={cols}"
        yield row(problem, 3.0, DAYS[0], target="named", family="norm", config=config)
    yield row("gemm:bf16:rcr:8x8x8", None, DAYS[2], target="broken")


def add_policy(home, target, family, verdict, scores, **fields):
    policy_set = PolicySet(
        "id",
        Target(target, "toy", 64),
        "gemm",
        family,
        TrainingSummary(9, 3, []),
        scores,
        {},
        **fields,
    )
    store.add_policies(
        home, target, [("gemm", family, "id", verdict, HOSTILE, policy_set.to_text())]
    )


@pytest.fixture(scope="package")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    home, path = Home(folder / "home"), folder / "<img src=x onerror=window.hacked=1>.jsonl"
    path.write_text("\n".join(map(json.dumps, [*sentinels(), *last_day(), *other_targets()])))
    store.add_loads(home, [read_load(path).rows])
    # No test's figures count these rows, which are on a branch and later than all the others.
    on_branch = [row(SLOW, time_us, dt.date(2026, 1, 20), version="pr") for time_us in (99.0, -1.0)]
    (folder / "pr.jsonl").write_text("\n".join(map(json.dumps, on_branch)))
    store.add_loads(home, [read_load(folder / "pr.jsonl").rows.with_columns(branch=pl.lit("pr"))])
    for verdict, geomean in [("promoted", 0.91), ("rejected", 0.5), ("kept", 0.95)]:
        scores = {"policy": Score(7, 2, 14, geomean, 0.8, 0.7), "ck_rule": Score(6, 3, 14, 0.6)}
        add_policy(home, "toy", HOSTILE, verdict, scores)
    add_policy(home, "winners", "toy", "promoted", {"policy": Score(0, 0)})
    for family, geomean in [("strong", 0.9), ("weak", 0.42)]:
        scores = {"policy": Score(7, 2, 14, geomean, 0.3, 0.2), "ck_rule": Score(7, 2, 14, 0.52)}
        add_policy(home, "busy", family, "promoted", scores)
    scores = {"policy": Score(7, 2, 14, 0.52, 0.3, 0.2)}
    add_policy(home, "throttled", "toy", "promoted", scores, rule="ck_rule")
    for family, verdict in [("toy", "held"), ("gone", "promoted"), ("gone", "retired")]:
        add_policy(home, "winners", family, verdict, scores)
    for verdict in ("promoted", "retired"):
        add_policy(home, "named", "norm", verdict, scores)
    store.add_suite_weights(home, "toy", HOSTILE, {SLOW: 3.0, "gemm:fp16:rcr:7x7x7": 1.0})
    return Project.open(home)


@pytest.fixture(scope="package")
def tabs(project):
    targets = project.stored_targets()
    with connect_readonly(project.home) as connection:
        return {
            name: build_tab(connection, targets[name]) for name in sorted(targets, reverse=True)
        }
