"""Tests the verdicts on single series. One warehouse holds every case, each as a family."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tilewright.warehouse import store
from tilewright.warehouse.regressions import update
from tilewright.warehouse.regressions.baselines import t_quantile
from tilewright.warehouse.regressions.tables import RETIMED_NOTE

QUIET = [10, 10.1, 9.9, 10, 10.05, 9.95]
TIMES = ("date", "measured_at")
NOISY = [10, 11.5, 9, 12, 8.8, 10.4, 11.8, 9.1, 10.9, 9.5]

SINGLE_SERIES = {
    "a step": ([*QUIET, 11, 11.1, 11], [("instance", "open", 6)]),
    "a step with no noise": ([10, 10, 10, 11, 11], [("instance", "open", 3)]),
    "a step after one point": ([10, 13, 13], [("instance", "open", 1)]),
    "drift": ([*QUIET * 2, *(10 * 1.0025 ** np.arange(45))], [("instance", "open", 31)]),
    "small steps": ([10] * 15 + [10.35] * 20 + [10.71] * 8, [("instance", "open", 35)]),
    "drift that is undone": (
        [*(10 * 1.005 ** np.arange(32)), 10, 10],
        [("instance", "recovered", 15)],
    ),
    "drift downwards": (10 / 1.0025 ** np.arange(45), []),
    "a step across gaps": ([*QUIET, *[None] * 200, 12, None, 12], [("instance", "open", 206)]),
    "a step that grows": ([*QUIET, 12, 13], [("instance", "open", 6)]),
    "a step that starts with a spike": ([*QUIET, 16, 11, 11], [("instance", "open", 6)]),
    "two steps": ([*QUIET, *[12] * 4, 15, 15], [("instance", "open", 6), ("instance", "open", 10)]),
    "a step that is slow to show": (
        [*QUIET * 4, 12, 10.45, 10.8, 10.8],
        [("instance", "open", 24)],
    ),
    "a fix": ([*QUIET, 12, 12, 12, 10], [("instance", "recovered", 6)]),
    "half a fix": ([*QUIET, 20, 20, 20, 12, 12], [("instance", "open", 6)]),
    "a dip in a step": ([*QUIET, 12, 12, 12, 10, 12, 12], [("instance", "open", 6)]),
    "a relapse": (
        [*QUIET, 12, 12, 12, 10, 10, 10, 12, 12],
        [("instance", "recovered", 6), ("instance", "open", 12)],
    ),
    "a gain that is lost": ([*QUIET * 3, *[8] * 5, 10, 10], [("instance", "open", 23)]),
    "a spike": ([*QUIET, 13, 10, 10], [("instance", "cleared", 6)]),
    "a spike today": ([*QUIET, 13], [("instance", "waiting", 6)]),
    "dips": ([*QUIET, 7, 7, 10, 10, 10], []),
    "too small a step": ([*[10] * 9, *[10.3] * 9], []),
    "a step within the noise": ([*NOISY, 11.5, 11.6], []),
    "a step beyond the noise": ([*NOISY, 25, 24], [("instance", "open", 10)]),
    "a failure": ([10, "crashed", "wrong", "crashed"], [("failure", "open", 1)]),
    "a failure that is fixed": ([10, "wrong", 10], [("failure", "recovered", 1)]),
    "what never passed": (["unsupported", "crashed", 10], []),
    "a lack of memory": ([10, "skipped"], []),
}


def solution(build, rank=0):
    return f'{{"solution_id":{100 * build + rank}}}'


def mixed_cases(rows):
    """Return the cases that have several series, or other columns."""
    step, slow = [*QUIET, 12, 12], {"config": '{"tile_m":32}'}
    builds = {"version": lambda day: f"build {day // 3}"}
    noon = dt.datetime(2026, 1, 7, 12)
    return {
        "winners whose ids change": (rows(step, config=solution), [("problem", "open", 6)]),
        "winners with no version": (
            rows(step, config=solution, version="unknown"),
            [("problem", "open", 6)],
        ),
        "a winner that lasts": (rows(step, config=solution(0)), [("problem", "open", 6)]),
        "a winner that the next build fixes": (
            rows([*QUIET, 10, 12, 12, 10], config=lambda day: solution(day // 3), **builds),
            [("problem", "recovered", 7)],
        ),
        "candidates whose ids change": (
            rows(step, config=solution) + rows([20] * 8, config=lambda day: solution(day, 1)),
            [("problem", "open", 6)],
        ),
        "the best of lasting solutions": (
            rows(step, config=solution(0)) + rows([20] * 8, config=solution(1)),
            [("instance", "open", 6)],
        ),
        "the best solution left out": (
            rows(QUIET, config=solution(0)) + rows([20] * 9, config=solution(1)),
            [],
        ),
        "another solution of one build": (
            rows([*QUIET, 20, 20], config=lambda day: solution(day // 6), version="v"),
            [],
        ),
        "solutions that our runner samples": (rows(step, config=solution, method="cold"), []),
        "a slower config for the first time": (rows(QUIET) + rows([20] * 3, start=6, **slow), []),
        "a slower config in a lasting one's place": (
            rows(QUIET) + rows([20] * 3, start=6, **slow),
            [],
        ),
        "a slower config within a version": (
            rows(QUIET, version="v") + rows([20] * 3, start=6, version="v", **slow),
            [],
        ),
        "tiles that win in turn": (
            rows([*step, *[12] * 6], config=lambda day: f'{{"tile_m":{day // 3 % 2}}}', **builds),
            [("problem", "open", 6)],
        ),
        "a tile that is back after a spike": (
            rows(
                [*QUIET * 2, 10, 10, 10, 16, 11, 11],
                config=lambda day: f'{{"tile_m":{day // 4 % 2}}}',
                version=lambda day: f"build {day // 4}",
            ),
            [("problem", "open", 16)],
        ),
        "tiles that are timed in turn": (
            rows([10, None] * 6 + [12, None] * 2) + rows([None, 20] * 8, **slow),
            [("problem", "cleared", 1), ("instance", "open", 12)],
        ),
        "tiles that are sampled": (
            rows([20], **slow) + rows(step, config=lambda day: f'{{"tile_m":{day}}}'),
            [],
        ),
        "candidates that slow on their second day": (
            rows([*QUIET, 10, 12, 12], config=lambda day: solution(day // 3), **builds)
            + rows([20] * 9, config=lambda day: solution(day // 3, 1), **builds),
            [("problem", "open", 7)],
        ),
        "a large step on the second day": (
            rows([10, 13, 13], version="v"),
            [("instance", "open", 1)],
        ),
        "assumed dates": (rows(step, date_assumed=lambda day: day > 5), []),
        "disturbed rows": (rows(step, disturbed=lambda day: day > 5), []),
        "another method": (rows(step, method=lambda day: "cold" if day > 5 else "hot"), []),
        "another device": (rows(step, device=lambda day: "H100" if day > 5 else "H200"), []),
        "old dates timed on one day": (rows(step, measured_at=noon, version="v"), []),
        "versions of one day": (
            rows(step, measured_at=lambda day: noon + dt.timedelta(minutes=day)),
            [("instance", "open", 6)],
        ),
        "a spike on a version's eve": (
            rows([*QUIET, 10, 10, 16, 11, 11], **builds),
            [("instance", "open", 9)],
        ),
        "a spike that a file repeats": (
            rows([*QUIET, 13]) + rows([13.1], start=6),
            [("instance", "waiting", 6)],
        ),
        "slow when timed again": (
            rows([*QUIET, 13]) + rows([13.1], start=6, notes=RETIMED_NOTE),
            [("instance", "open", 6)],
        ),
        "quick when timed again": (
            rows([*QUIET, 13]) + rows([10], start=6, notes=RETIMED_NOTE),
            [],
        ),
        "a crash that does not repeat": (rows([10, "crashed"]) + rows([10], start=1), []),
        "a failure with no method": (
            rows([10], method="cold") + rows(["timed_out"], start=1),
            [("failure", "open", 1)],
        ),
    }


@pytest.fixture(scope="module")
def checked(new_histories):
    histories = new_histories()
    cases = {
        name: (histories.rows(times), events) for name, (times, events) in SINGLE_SERIES.items()
    }
    cases |= mixed_cases(histories.rows)
    # The cases are apart in time, or they would look like a whole device that slowed down.
    rows = [
        row | {"family": name} | {k: row[k] + dt.timedelta(300 * i) for k in TIMES if row.get(k)}
        for i, (name, (case_rows, _)) in enumerate(cases.items())
        for row in case_rows
    ]
    histories.add(rows)
    return histories, rows, {name: events for name, (_, events) in cases.items()}


def test_each_case_gives_its_events(checked):
    histories, _, expected = checked
    events = histories.events().with_columns(pl.col("day") % 300)
    found = {name: events.filter(family=name)["kind", "status", "day"].rows() for name in expected}
    assert {k: v for k, v in found.items() if v != expected[k]} == {}


def test_a_finding_says_what_and_when(checked):
    histories, *_ = checked
    [found] = histories.query("FROM regressions WHERE family = 'a step'").to_dicts()
    assert (found["last_good_version"], found["first_bad_version"]) == ("v5", "v6")
    assert (found["last_good_date"], found["date"]) == (dt.date(2026, 1, 6), dt.date(2026, 1, 7))
    assert (found["problem"], found["config"]) == ("gemm:fp16:rcr:1x8x8", '{"tile_m":16}')
    assert [found["baseline_us"], found["time_us"], found["slowdown"]] == pytest.approx(
        [10, 11, 1.1]
    )
    points = histories.query(f"FROM finding_history WHERE id = '{found['id']}' ORDER BY date")
    assert points["time_us"].to_list() == SINGLE_SERIES["a step"][0]


def test_drift_is_measured_from_the_first_level(checked):
    [found] = checked[0].query("FROM regressions WHERE family = 'small steps'").to_dicts()
    assert (found["gradual"], found["last_good_version"]) == (True, "v14")
    assert (found["baseline_us"], found["slowdown"]) == pytest.approx((10, 1.071))


def test_findings_do_not_depend_on_how_the_history_came(checked, histories, monkeypatch):
    whole, rows, _ = checked
    monkeypatch.setattr(update, "_ROWS_PER_PASS", 250)
    early = [row for row in rows if row["line"] == 6 and not row.get("measured_at")]
    histories.add([row for row in rows if row not in early])
    repeated = [row for row in rows if row["family"] == "a spike that a file repeats"]
    stray = histories.add([row | {"time_us": 30.0, "version": "stray"} for row in repeated[3:]])
    histories.add(early)
    store.withdraw(histories.home, stray["load_id"])
    assert histories.events().equals(whole.events())


@pytest.mark.parametrize("dof", [6, 15, 50])
def test_the_quantile_is_students(dof):
    tails = np.array([1e-4, 1e-6])
    assert [t_quantile(x, dof) for x in tails] == pytest.approx(stats.t.isf(tails, dof), rel=0.05)
