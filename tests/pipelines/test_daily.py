"""The daily path from options to the warehouse, on a made-up device."""

import datetime as dt
import json
import re
import sqlite3
from collections import Counter
from dataclasses import replace

import dagster as dg
import pytest

from tests.regressions.test_commands import webhook as webhook
from tests.support import toy_shapes, toy_time_us
from tilewright.core.errors import TilewrightError
from tilewright.core.files import format_header
from tilewright.core.status import RESULTS_VERSION
from tilewright.gpu_runner.journal import open_journal
from tilewright.pipelines import automation
from tilewright.pipelines.backfill import time_days
from tilewright.pipelines.day import launch_day, run_day
from tilewright.pipelines.jobs import daily_job, job_definitions
from tilewright.pipelines.launch import launch
from tilewright.sampling.daily.predictor import Predictor
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import read_load
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.regressions.tables import RETIMED_NOTE
from tilewright.workflows import report
from tilewright.workflows.daily import journals, run_log
from tilewright.workflows.daily import measure as measure_module
from tilewright.workflows.daily import run as run_module
from tilewright.workflows.daily.measure import is_unfinished, measure, next_step
from tilewright.workflows.daily.options import RunOptions, TimingOptions
from tilewright.workflows.daily.run import DailyRun, prepare_run
from tilewright.workflows.policies import training
from tilewright.workflows.project import Project

DATE = dt.date(2026, 1, 5)
FAMILY = "triton_splitk"
OPTIONS = RunOptions(tier="20", suites=["shapes.csv"], family=FAMILY, guided_rounds=0)
CONFIG = {"resources": {"request": {"config": vars(OPTIONS)}}}


class KilledError(Exception):
    pass


class Device:
    """Stands in for the runner, and counts how often each costly step is taken."""

    def __init__(self, project):
        self.project, self.calls = project, Counter()
        self.version = "v1"
        self.rows_until_kill = None
        self.changes = lambda plan, instance: {}  # to the instance's row
        self.before_timing = lambda: None

    def run(self, date=DATE, branch=None, **changes):
        target = self.project.target("gfx942")
        return DailyRun(self.project, target, date, replace(OPTIONS, **changes), True, branch)

    def sql(self, query):
        with connect_readonly(self.project.home) as connection:
            return connection.execute(query).fetchall()

    def outcomes(self):
        entries = run_log.recent_runs(self.project.home).get("gfx942", [])
        return [(entry.outcome, entry.cause) for entry in entries]

    def versions(self, *_):
        self.calls["versions"] += 1
        return {FAMILY: self.version}

    def time_plan(self, project, plan, journal, versions, timeouts):
        self.before_timing()
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        rows = [
            self._row(plan, instance) | self.changes(plan, instance) for instance in plan.instances
        ]
        is_killed = self.rows_until_kill is not None and self.rows_until_kill < len(rows)
        lines += map(json.dumps, rows[: self.rows_until_kill])
        journal.write_text("".join(f"{line}\n" for line in lines) + '{"format": "til' * is_killed)
        if is_killed:
            self.rows_until_kill = None
            raise KilledError
        return Counter(row["status"] for row in rows)

    def _row(self, plan, instance):
        config = instance.config
        time_us = 100 * toy_time_us(*instance.problem.shape[:3], *config.tile[:2], config.split_k)
        return format_header("results", RESULTS_VERSION) | {
            "date": str(plan.date),
            "target": "gfx942",
            "version": self.version,
            "measured_at": dt.datetime.now(dt.UTC).isoformat(timespec="milliseconds"),
            **instance.to_json(),
            "status": "ok",
            "time_us": time_us,
            "notes": plan.notes.get(instance.problem.key),
        }


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{m},{n},{k},fp16\n" for m, n, k in toy_shapes(20))
    (tmp_path / "shapes.csv").write_text(f"m,n,k,dtype\n{rows}")
    device = Device(Project.open(Home(tmp_path / "home")))

    def count_calls(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: device.calls.update([name]) or function(*a))

    count_calls(journals, "read_journal")
    count_calls(run_module, "build_search_space")
    monkeypatch.setattr(run_module, "family_versions", device.versions)
    monkeypatch.setattr(measure_module, "time_plan", device.time_plan)
    monkeypatch.setattr(run_module, "WarehousePredictor", lambda *_: Predictor())
    monkeypatch.setattr(report, "refresh_report", lambda _: device.calls.update(["report"]))
    return device


def materialize(device, name, job=daily_job.name):
    """Run one asset with its checks, in a Dagster run of its own, and return its metadata."""
    instance = dg.DagsterInstance.ephemeral()
    instance.add_dynamic_partitions("targets", ["gfx942"])
    config, key = (CONFIG, f"{DATE}|gfx942") if job == daily_job.name else (None, "gfx942")
    definition = job_definitions(device.project, job).resolve_job_def(job)
    result = definition.execute_in_process(
        config, instance, key, asset_selection=[dg.AssetKey(name)]
    )
    assert all(check.passed for check in result.get_asset_check_evaluations())
    [materialization] = result.asset_materializations_for_node(name)
    return {key: entry.value for key, entry in materialization.metadata.items()}


def test_a_run_is_resolved_once_and_stores_each_round_before_the_next(device):
    stored = []
    device.before_timing = lambda: stored.extend(device.sql("SELECT count(*) FROM loads"))
    result = launch(device.project, daily_job.name, CONFIG, f"{DATE}|gfx942", ["gfx942"])
    counts = result.asset_materializations_for_node("warehouse")[0].metadata
    assert (counts["timings"].value, counts["timings_added"].value) == (20, 20)
    with dg.DagsterInstance.from_config(str(device.project.home.dagster)) as instance:
        messages = "\n".join(event.user_message for event in instance.all_logs(result.run_id))
    assert re.search(r"Round 2 of 2 \(audit\).* left in the run", messages)
    assert device.outcomes() == [("finished", "")]
    assert stored == [(0,), (1,)]
    assert device.calls == {"versions": 1, "build_search_space": 1, "read_journal": 2}
    assert device.sql("SELECT count(*) FROM results") == [(20,)]

    run = device.run()
    resolved = json.loads(run.resolved_file.read_text())
    assert (resolved["format"], resolved["format_version"]) == ("tilewright-run", 1)
    assert (resolved["versions"], resolved["problems"]) == ({FAMILY: "v1"}, {"gemm": 20})
    device.calls.clear()
    assert launch_day(run, TimingOptions()) == 0
    assert not device.calls

    run.resolved_file.write_text(json.dumps(resolved | {"format_version": 2}))
    with pytest.raises(TilewrightError, match="Upgrade"):
        run.describe()


def test_each_asset_works_alone_and_storage_needs_no_device(device):
    with pytest.raises(dg.Failure, match=r"Nothing was timed on gfx942 .* `measurements`"):
        materialize(device, "warehouse")
    assert materialize(device, "suites")["problems"] == 20
    assert 0 < materialize(device, "sample")["instances"] < 20
    device.rows_until_kill = 3
    with pytest.raises(KilledError):
        materialize(device, "measurements")
    assert (device.outcomes(), device.calls["report"]) == ([("failed", "KilledError()")], 1)
    device.calls.clear()
    assert materialize(device, "validated") == {"rows": 3, "quarantined": 0}
    counts = materialize(device, "warehouse")
    assert (counts["timings"], counts["timings_added"]) == (3, 0)
    assert device.calls == {"read_journal": 1}
    assert materialize(device, "measurements")["timed_now"] == 17


def test_a_day_with_journals_but_no_stored_rows_is_finished(device):
    """Release 0.1.0 stored nothing until all rounds were timed, and had no resolved file."""
    first = device.run()
    number, plan = first.next_plan()
    device.time_plan(None, plan, first.journal(number), {}, None)
    assert is_unfinished(first)
    assert measure(device.run(), TimingOptions()).statuses == {"ok": 20 - len(plan.instances)}
    assert device.sql("SELECT count(*), count(DISTINCT (problem, config)) FROM results") == [
        (20, 20)
    ]
    assert not is_unfinished(device.run())
    assert not is_unfinished(device.run(seed=1))


def test_a_rejected_round_ends_the_run_and_is_not_stored(device):
    device.changes = lambda *_: {"time_us": -1}
    with pytest.raises(TilewrightError, match=r"round-1.jsonl: (\d+) of \1 rows failed validation"):
        launch_day(run := device.run(), TimingOptions())
    assert len(run.rounds()) == 1
    [(outcome, cause)] = device.outcomes()
    assert outcome == "failed" and "failed validation" in cause
    assert device.sql("SELECT count(*) FROM measurements") == [(0,)]


def test_a_run_out_of_time_stores_what_it_timed(device):
    statuses, outcome, cause = measure(run := device.run(), TimingOptions(max_minutes=1e-9))
    timed = statuses.total()
    assert outcome == "stopped" and f"with {timed} instances" in cause
    assert 0 < timed < 20
    assert device.sql("SELECT count(*) FROM results") == [(timed,)]
    assert is_unfinished(run)


def test_failures_are_timed_again_once_even_after_a_kill(device):
    sweep = {"tier": "weekly", "max_builds": 1}  # so that both versions time the same instances
    measure(device.run(**sweep), TimingOptions())
    device.version = "v2"
    run = device.run(**sweep)

    def crash_only_at_first(plan, instance):
        is_first = RETIMED_NOTE not in plan.notes.values() and instance in plan.instances[:3]
        return {"status": "crashed", "time_us": None} if is_first else {}

    def kill_during_retiming():
        if run.suspects_plan.exists():
            device.rows_until_kill, device.before_timing = 0, lambda: None

    device.changes, device.before_timing = crash_only_at_first, kill_during_retiming
    with pytest.raises(KilledError):
        measure(run, TimingOptions())
    assert is_unfinished(run)
    assert len(device.sql("FROM regressions WHERE status = 'open'")) == 3
    for _ in range(2):
        assert not measure(run, TimingOptions()).statuses
    retimed = device.sql(f"SELECT count(*) FROM results WHERE notes = '{RETIMED_NOTE}'")
    assert retimed == [(3,)]
    assert device.sql("FROM regressions WHERE status = 'open'") == []
    assert not is_unfinished(run)


def test_retraining_waits_for_the_run_and_then_is_requested_once(device):
    sensor, instance = automation.retraining_sensor(device.project), dg.DagsterInstance.ephemeral()
    cursor, requested = None, []

    def tick():
        nonlocal cursor
        result = sensor(dg.build_sensor_context(instance, cursor))
        cursor = result.cursor
        requested.append([request.partition_key for request in result.run_requests])

    device.before_timing = tick
    measure(device.run(), TimingOptions())
    tick()
    tick()
    assert requested == [[], [], ["gfx942"], []]


def test_a_backfill_resolves_once_for_all_of_its_days(device):
    dates = [DATE, DATE + dt.timedelta(1)]
    assert time_days(device.project.home, "gfx942", dates, replace(OPTIONS, tier="3"), 1) == []
    assert device.sql("SELECT date, count(*) FROM results GROUP BY 1 ORDER BY 1") == [
        (date, 3) for date in dates
    ]
    assert (device.calls["versions"], device.calls["build_search_space"]) == (1, 1)


def test_a_mistake_in_a_scheduled_runs_options_is_reported_plainly(device):
    config = {"resources": {"request": {"config": {"suites": ["nope"]}}}}
    with pytest.raises(TilewrightError, match="Unknown suite 'nope'"):
        launch(device.project, daily_job.name, config, f"{DATE}|gfx942", ["gfx942"])
    [(outcome, cause)] = device.outcomes()
    assert (outcome, cause[:20], device.calls["report"]) == ("failed", "Unknown suite 'nope'", 1)


def test_a_run_with_no_suite_takes_the_built_in_ones_within_the_tiers_limit(device):
    described = device.run(suites=[], max_problem_ms=0.01).describe()
    assert {"odd", "llm_prefill"} < set(described["suites"])
    assert list(described["problems"]) == ["gemm"]
    assert any("would take over 0.01 ms" in reason for reason in described["left_out"])


def test_a_command_that_cannot_start_is_recorded_once_the_target_has_run(device):
    def start():
        with pytest.raises(TilewrightError):
            prepare_run(device.project, "gfx942", DATE, RunOptions(suites=["no"]), True, False)

    start()
    assert not device.project.home.root.exists()
    device.run().save()
    start()
    assert ([outcome for outcome, _ in device.outcomes()], device.calls["report"]) == (
        ["failed"],
        1,
    )


def test_a_killed_run_is_told_from_a_live_one_and_reaches_the_report(device):
    home, sensor = device.project.home, automation.run_log_sensor(device.project)
    with run_log.recording(home, run_log.RunEntry("gfx942", DATE, "measurements")):
        [path] = home.root.glob("run_log/gfx942/*.json")
        left_by_a_kill = path.read_text()
        sensor(dg.build_sensor_context())
        assert (device.outcomes(), device.calls["report"]) == ([("running", "")], 0)
    path.write_text(left_by_a_kill)
    path.with_name("run-damaged.json").write_text("{")
    assert [outcome for outcome, _ in device.outcomes()] == ["killed"]
    sensor(dg.build_sensor_context())
    assert device.calls["report"] == 1


def test_a_failed_training_is_recorded_until_it_succeeds(device, monkeypatch):
    with pytest.raises(dg.Failure):
        materialize(device, "model", "train")
    assert device.outcomes()[0][1].startswith("Training failed: There are no results")
    monkeypatch.setattr(Project, "target_with_results", Project.target)
    monkeypatch.setattr(training, "fit_models", lambda *_: [])
    materialize(device, "model", "train")
    assert device.outcomes() == []
    assert "no policy" in materialize(device, "aiter_export", "train")["reason"]


def test_a_branch_times_mains_instances_apart_and_only_main_alerts(device, webhook):
    measure(main := device.run(tier="6"), TimingOptions())
    before = {path: path.read_bytes() for path in main.folder.iterdir()}
    crashing = main.instances()[0]
    device.version = "v2"
    device.changes = lambda _, i: {"status": "crashed", "time_us": None} if i == crashing else {}

    branch = device.run(branch="../pr/7", same_as="main", repeats=3)
    assert run_day(branch, TimingOptions(), train=True) == (16, None)  # a crash is not repeated
    assert set(branch.instances()) == set(main.instances())
    assert not is_unfinished(branch)
    assert {path: path.read_bytes() for path in main.folder.iterdir()} == before
    assert device.sql("SELECT branch, count(*) FROM measurements GROUP BY 1 ORDER BY 1") == [
        ("../pr/7", 16),
        (None, 6),
    ]
    assert (webhook.messages, device.outcomes()) == ([], [])

    assert run_day(device.run(same_as="v1", repeats=1), TimingOptions(), train=False) == (6, None)
    [message] = webhook.messages
    assert [finding["problem"] for finding in message["findings"]] == [crashing.problem.key]
    assert not device.project.home.exports("gfx942").exists()

    assert len(device.run(same_as=str(DATE), tier="4").search_space.instances) == 4
    with pytest.raises(TilewrightError, match="such as: v2, v1"):
        device.run(same_as="v0").next_plan()


def test_the_runner_times_a_repeat_into_the_same_output(device, tmp_path):
    run, output = device.run(tier="3", repeats=2), tmp_path / "plan.results.jsonl"
    plans = []
    while step := next_step(run):
        with open_journal(output, step.plan, {}) as journal:
            assert not any(map(journal.contains, step.plan.instances))
        for path in (output, step.journal):
            device.time_plan(None, step.plan, path, {}, None)
        journals.store_journals(device.project.home, run.target, DATE)
        plans.append(step.plan)
    assert set(plans[-1].notes.values()) == {"repeat 2"}
    assert sum(len(plan.instances) for plan in plans) == 6


def test_several_families_share_one_budget(device):
    names = ["triton_splitk", "triton_grouped"]
    run = device.run(family=",".join(names))
    assert [family.name for family in run.problem_filter.families] == sorted(names)
    assert list(run.spec.op_weights) == ["gemm", "grouped_gemm"]


def test_a_damaged_manifest_says_how_to_go_on(device):
    (run := device.run()).save()
    run.first_round()
    text = run.manifest.read_text()
    document = json.loads(text)
    [first], instances = document["rounds"], document["instances"]
    changes = [
        {"format_version": "1"},
        {"date": "2026-01-06"},
        {"rounds": None},
        {"rounds": [], "instances": []},
        {"rounds": [first | {"versions": []}]},
        {"rounds": [first | {"shares": {"gemm": "20"}}]},
        {"rounds": [first | {"kind": "audit"}]},
        {"instances": instances[1:]},
        *(
            {"instances": [instances[0] | change, *instances[1:]]}
            for change in ({"round": 0}, {"problem": "gemm:x"}, {"config": 3})
        ),
    ]
    for damaged in ("", text[:500], "[]", "{}", *(json.dumps(document | c) for c in changes)):
        run.manifest.write_text(damaged)
        with pytest.raises(TilewrightError, match=r"instances.json is damaged: .* remove it") as e:
            run.rounds()
        assert "Upgrade" not in str(e.value)
    run.manifest.write_text(json.dumps(document | {"format_version": 2}))
    with pytest.raises(TilewrightError, match="Upgrade"):
        run.rounds()
    run.manifest.unlink()
    run.resolved_file.write_text("{")
    assert len(run.next_plan()[1].instances) == len(instances)


def test_a_full_disk_under_dagsters_log_is_called_a_full_disk(device, monkeypatch):
    def fail(*_):
        raise RuntimeError from sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(dg.DagsterInstance, "add_dynamic_partitions", fail)
    with pytest.raises(TilewrightError, match=r"disk is full, so \S+/dagster cannot") as error:
        launch(device.project, "train")
    assert "remove" not in str(error.value)


def test_a_day_planned_by_hand_ends_with_its_suspects(device, tmp_path):
    def time_and_import(plan):
        device.time_plan(None, plan, output := tmp_path / "plan.results.jsonl", {}, None)
        store.add_loads(device.project.home, [read_load(output).rows])

    def plan_by_hand(date, **changes):
        options, target = replace(OPTIONS, **changes), device.project.target("gfx942")
        run, plans = DailyRun(device.project, target, date, options, local=False), []
        while step := next_step(run):
            plans.append(step.plan)
            time_and_import(step.plan)
        return plans

    crashing = plan_by_hand(DATE, tier="1")[0].instances[0]
    device.version = "v2"
    device.changes = lambda plan, _: {} if plan.notes else {"status": "crashed", "time_us": None}
    _, suspects = plan_by_hand(DATE + dt.timedelta(1), same_as="main", repeats=1)
    assert suspects.instances == (crashing,)
    assert device.sql("FROM regressions WHERE status = 'open'") == []
