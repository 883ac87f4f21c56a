"""Whole days with real timings, on the CPU."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import pytest

from tests.support import toy_shapes
from tilewright.core.ops import OPS
from tilewright.gpu_runner.cli import main as runner
from tilewright.pipelines import launch
from tilewright.pipelines.automation import retraining_sensor
from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project

SHAPES = [(m // 16, n // 16, k // 4) for m, n, k in toy_shapes(30)]
DAY = "--target cpu --suite shapes.csv --dtype fp32 --max-builds 4 --date 2026-01-05"


@pytest.fixture
def cli(cli):
    lines = (f"{m},{n},{k},{count}\n" for count, (m, n, k) in enumerate(SHAPES, 1))
    (cli.folder / "shapes.csv").write_text("m,n,k,count\n" + "".join(lines))
    return cli


def test_a_day_of_every_op_and_its_rerun(cli):
    line = "run --target cpu --tier 40 --max-builds 2 --guided-rounds 0 --max-problem-ms 0.3"
    suites = "odd preshuffled epilogues moe small_convolutions fft/short_test"
    line += "".join(f" --suite {name}" for name in suites.split())
    assert "40 instances now" in cli(line).stdout
    assert {op for (op,) in cli.sql("SELECT op FROM results WHERE time_us > 0")} == set(OPS)
    before = cli.state()
    assert "Timed      0 instances now" in cli(line).stdout
    assert cli.state() == before
    context = dg.build_sensor_context(dg.DagsterInstance.ephemeral())
    assert not retraining_sensor(Project.open(Home(cli.home)))(context).run_requests


def test_a_problem_that_cannot_fit_is_stored_as_skipped(cli):
    (cli.folder / "shapes.csv").write_text("1000000,1000000,64\n")
    cli(f"run {DAY} --tier 5")
    [(status, error)] = cli.sql("SELECT status, error FROM failures")
    assert status == "skipped"
    assert "GiB" in error


def test_a_killed_run_is_finished_by_the_same_command(cli, monkeypatch):
    def launch_unless_training(project, job, *args, run_job=launch.launch, **kwargs):
        return job != "train" and run_job(project, job, *args, **kwargs)

    monkeypatch.setattr(launch, "launch", launch_unless_training)
    line = f"run {DAY} --tier 30 --guided-rounds 0"
    command = [Path(sys.executable).with_name("tilewright"), *line.split()]
    environment = os.environ | {"TILEWRIGHT_HOME": str(cli.home)}
    journal = cli.home / "runs/cpu/2026-01-05/round-1.jsonl"
    with subprocess.Popen(command, cwd=cli.folder, env=environment) as process:
        while not (journal.exists() and journal.stat().st_size):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    saved = [json.loads(line)["time_us"] for line in journal.read_text().split("\n")[:-1]]
    with journal.open("a") as file:
        file.write(journal.read_text()[:70])  # as if it had died in the middle of a line

    assert f"{30 - len(saved)} instances now" in cli(line).stdout
    assert cli.sql("SELECT count(*), count(DISTINCT (problem, config)) FROM measurements") == [
        (30, 30)
    ]
    first = f"SELECT time_us FROM results WHERE source LIKE '%round-1%' AND line <= {len(saved)}"
    assert cli.sql(f"{first} ORDER BY line") == [(time_us,) for time_us in saved]
    assert cli.sql("SELECT sum(calls) FROM call_counts") == [(465,)]


def test_a_day_by_hand_through_plan_the_runner_and_import(cli):
    plan, output = cli.folder / "plan.json", cli.folder / "plan.results.jsonl"
    rounds = 0
    while "is done" not in cli(f"plan {DAY} --tier 40 -o plan.json").stderr:
        first = plan.read_bytes()
        assert cli(f"plan {DAY} --tier 40").stdout.encode() == first
        assert runner([str(plan)]) == 0
        cli(f"import {output}")
        rounds += 1
    assert rounds == 3
    assert cli.sql("SELECT count(*), min(date) FROM results") == [(40, "2026-01-05")]
