import json

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.compare_gate import SCENARIOS, failure_rate
from tilewright.cli import main
from tilewright.warehouse.comparison import ComparisonCriteria

MARKUP = "a|b\\|`c`\n<img src=x> @team"


@pytest.fixture(scope="module")
def builds(new_histories):
    histories, rng = new_histories(), np.random.default_rng(0)

    def build(version, slowdown=1, *, runs=5, samples=1, sizes=range(1, 41), **columns):
        rows = []
        for m in sizes:
            for times in rng.normal(10, 0.1, (runs, samples)) * (slowdown if m == 7 else 1):
                samples_us = times.tolist() if samples > 1 else None
                rows += histories.rows(
                    [np.median(times)], m, version=version, samples_us=samples_us, **columns
                )
        return rows

    histories.add(
        build("base", sizes=range(1, 50))
        + build("base", 1.5, branch="same-version")
        + build("same", branch="fine")
        + build("slow", 1.1, branch="slow")
        + build("slow-once", 1.1, runs=1, samples=5, branch="samples")
        + build("base-once", runs=1, samples=5, branch="samples")
        + build("single", 2, runs=1, branch="single")
        + build("other", sizes=[99], branch="other")
        + build("broken", sizes=[1], branch="broken")
        + histories.rows(["wrong"], 2, version="broken", branch="broken")
        + build("plain", sizes=[7], family=MARKUP, branch="markup")
        + build(MARKUP, 1.5, sizes=[7], family=MARKUP, branch="markup")
    )
    return lambda *arguments: CliRunner().invoke(
        main, ["compare", *arguments], env={"TILEWRIGHT_HOME": str(histories.home.root)}
    )


@pytest.mark.parametrize(
    ("sides", "error"),
    [
        ("base same", None),
        ("main fine", None),
        ("slow base", None),
        ("base slow", "1 slower"),
        ("base-once slow-once", "1 slower"),
        ("base slow-once", "1 slower"),
        ("main same-version", "1 slower"),
        ("base base --branch same-version", "1 slower"),
        ("base base", "--branch same-version"),
        ("base slow --branch fine", "has no results of slow"),
        ("base broken", "1 failing"),
        ("base single", "enough repeats"),
        ("base slow --test mood", "enough repeats"),
        ("base other", "Nothing was timed"),
        ("main other", "Nothing was timed"),
    ],
)
def test_the_gate_fails_unless_something_was_tested_and_nothing_is_worse(builds, sides, error):
    result = builds(*sides.split(), "--fail-on-slower")
    assert result.exit_code == bool(error), result.output
    assert (error or "") in result.stderr


def test_without_the_flag_a_slowdown_is_only_listed(builds):
    result = builds("main", "slow", "--format", "json")
    rows = json.loads(result.stdout)
    assert (result.exit_code, len(rows)) == (0, 40)
    assert (rows[0]["problem"], rows[0]["verdict"]) == ("gemm:fp16:rcr:7x8x8", "slower")


def test_a_large_slowdown_that_cannot_be_proven_is_pointed_out(builds):
    assert "too few repeats to tell: 1." in builds("base", "single").stdout
    assert "to tell" not in builds("base", "slow").stdout


def test_the_markdown_is_printed_when_the_gate_fails_and_keeps_names_as_text(builds):
    result = builds("plain", MARKUP, "--format", "markdown", "--fail-on-slower")
    heading, _, sides, *_, row = result.stdout.splitlines()
    assert (result.exit_code, heading) == (1, "### Kernel timings: 1 slower and 0 failing in B.")
    assert "B is `` a|b\\ |`c` <img src=x> @team `` on `markup`" in sides
    assert row.startswith("| slower | +")
    assert "| `` a\\|b\\ \\|`c` <img src=x> @team `` |" in row


@pytest.mark.parametrize(
    "name", ["five rows, spikes in 5%", "one run of 20 samples, 1% between runs"]
)
def test_the_gate_is_not_misled_by_spikes_or_by_noise_between_runs(name):
    assert failure_rate(SCENARIOS[name], ComparisonCriteria(), 1.1, trials=10, seed=0) == 1
    assert failure_rate(SCENARIOS[name], ComparisonCriteria(), 1, trials=30, seed=0) <= 1 / 30
