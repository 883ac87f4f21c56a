import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from tilewright.cli import main
from tilewright.warehouse import significance, store
from tilewright.workflows.imports.read_files import ImportOptions, read_import
from tilewright.workflows.imports.summary import ImportTally
from tilewright.workflows.project import Project

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "custom-csv"


def compare(*arguments, status=0):
    result = CliRunner().invoke(main, ["compare", *arguments, "--format", "json"])
    assert result.exit_code == status, result.output
    return result.stderr if status else json.loads(result.stdout)


@pytest.fixture(scope="module")
def two_days(new_histories):
    histories, rng = new_histories(), np.random.default_rng(0)

    def sampled(times, m, count=20, **columns):
        return [
            row | {"samples_us": (time * rng.normal(1, 0.001, count)).tolist() if time else None}
            for row in histories.rows(times, m, **columns)
            for time in [row["time_us"]]
        ]

    rows = sampled([10, 20], 1) + sampled([20, 10], 2) + sampled([10, 10.1], 3)
    rows += sampled([10, 20], 4, count=3) + histories.rows([10, 5], 5)
    rows += sampled([10], 6) + sampled([None, 10], 7) + sampled([10, "wrong"], 8)
    rows += sampled([10, 10], 9, method=lambda day: ["hot", "cold"][day])
    rows += sampled([90, 90], 1, disturbed=True)
    other = {"target": "gfx942", "arch": "gfx942", "cu_count": 304, "version": "other"}
    rows += sampled([None, None, 5], 1, config='{"tile_m":64}', **other)
    for m in (1, 2):  # only the first problem's tile changes
        rows += histories.rows([10], m, 4, family="winners", config='{"tile_m":2}')
        rows += histories.rows([20], m, 5, family="winners", config=f'{{"tile_m":{m}}}')
    histories.add(rows)
    return histories.home


@pytest.fixture
def _two_days(two_days, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(two_days.root))


@pytest.mark.usefixtures("_two_days")
@pytest.mark.parametrize(
    "arguments",
    [("2026-01-01", "2026-01-02", "--test", "mood"), ("V0", "v1", "--test", "mann-whitney")],
)
def test_every_instance_of_either_side_gets_a_verdict(arguments):
    found = [(int(row["problem"].split(":")[-1][0]), row["verdict"]) for row in compare(*arguments)]
    assert sorted(found) == [
        *[(1, "slower"), (2, "faster"), (3, "same"), (4, "too_few_samples"), (5, "untested")],
        *[(6, "only_in_a"), (7, "only_in_b"), (8, "failed_in_b")],
        *[(9, "only_in_a"), (9, "only_in_b")],
    ]


@pytest.mark.usefixtures("_two_days")
def test_the_summary_has_the_geomean_within_its_interval():
    [summary] = compare("v0", "v1", "--summary", "--test", "t", "--min-effect", "0")
    assert summary["geomean_speedup"] == pytest.approx(1.01**-0.2)
    assert 0.5 < summary["interval_low"] < 0.8 < 1.2 < summary["interval_high"] < 2
    assert [summary[name] for name in ("matched", "slower", "faster", "only_in_a")] == [5, 3, 1, 2]


@pytest.mark.usefixtures("_two_days")
def test_targets_are_matched_by_problem_at_the_newest_version():
    [matched] = [row for row in compare("h100", "MI300X") if row["speedup"]]
    assert (matched["config_b"], matched["speedup"]) == ('{"tile_m":64}', 4)


@pytest.mark.usefixtures("_two_days")
def test_winners_are_matched_by_problem_and_within_their_family():
    assert [row["speedup"] for row in compare("v4", "v5")] == [0.5, 0.5]
    apart = CliRunner().invoke(main, ["compare", "v0", "v5"]).stdout
    assert "Different families are not matched: f against winners." in apart


@pytest.mark.usefixtures("_two_days")
def test_a_side_that_is_not_there_is_named():
    assert "no results for v9" in compare("v0", "v9", status=1)
    assert "versions: v5, v4, v1, v0" in compare("v0", "h100", status=1)
    assert "Both sides are v0" in compare("v0", "v0", status=1)


@pytest.mark.parametrize(
    ("test", "peer"),
    [
        ("mood", stats.median_test),
        ("mann-whitney", stats.mannwhitneyu),
        ("t", lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
    ],
)
def test_p_values_are_scipys(test, peer):
    rng = np.random.default_rng(1)
    pairs = [
        (rng.normal(0, 1, n).round(digits), rng.normal(1, 1, 7).round(digits))
        for n in (5, 8, 20)
        for digits in (0, 9)
    ]
    found, _ = significance.p_values(test, [*pairs, ([1, 1], [1, 1])])
    assert found.tolist() == pytest.approx([*(peer(a, b).pvalue for a, b in pairs), 1])


def test_corrections_count_only_what_was_tested():
    p = np.array([0.01, np.nan, 0.04])
    assert significance.correct_p_values(p, "bonferroni")[[0, 2]].tolist() == [0.02, 0.08]
    assert significance.correct_p_values(p, "bh")[[0, 2]].tolist() == [0.02, 0.04]


def test_the_interval_of_many_ratios_is_as_wide_as_theory_says():
    low, high = significance.geomean_interval(np.random.default_rng(0).lognormal(0, 0.1, 40_000))
    assert np.log(high / low) == pytest.approx(2 * 1.96 * 0.1 / 200, rel=0.1)


def test_versions_with_solution_ids_are_matched_by_problem(histories):
    lasting = histories.rows([30, 30], config='{"solution_id":1}')
    histories.add(
        lasting + histories.rows([10, 20], config=lambda day: f'{{"solution_id":{day + 2}}}')
    )
    [row] = compare("v0", "v1")
    assert (row["config_b"], row["speedup"]) == ('{"solution_id":3}', 0.5)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the sample files")
def test_two_rocm_versions_match_though_their_solution_ids_differ(histories):
    request = ImportOptions([str(path) for path in SAMPLES.glob("mi300x_rocm_*.csv")])
    store.add_loads(histories.home, list(read_import(Project.open(), request, ImportTally())))
    rows = compare("6.3.4", "7.2.3")
    assert len(rows) == 239
    assert all(row["speedup"] for row in rows)
