"""`import`, `withdraw`, `backfill` and the inbox."""

import datetime as dt
import os
import tarfile
import time

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

from tilewright.pipelines import automation
from tilewright.pipelines import backfill as runs
from tilewright.pipelines.launch import instance_folder, launch
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import read_load
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.imports import staging
from tilewright.workflows.imports.backfill import backfill_lock, days_to_time
from tilewright.workflows.project import Project

HEADER = "m,n,k,time_us\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    return Project.open(Home(cli.home))


def tick(sensor, instance, cursor=None):
    with dg.build_sensor_context(instance, cursor=cursor) as context:
        return sensor.evaluate_tick(context)


def test_an_archive_is_previewed_traced_and_withdrawn(cli):
    good = "routine,m,n,k,ms\ngemm,8,8,8,1\ngemm,8,8,9,-1\ngemm,8,8,0,1\nsyrk,8,8,8,1\n"
    files = {"mi308x/2026-01-05.csv": good, "README.md": "Our logs", "broken.csv": "m,n\n1,2\n"}
    write(cli.folder / "logs", files)
    with tarfile.open(cli.folder / "logs.tar.gz", "w:gz") as archive:
        archive.add(cli.folder / "logs", "logs")
    preview = cli("import logs.tar.gz --dry-run", 1)
    assert "Would store 1 timing and 1 failure; quarantine 1 row." in preview.stdout
    assert not cli.home.exists()

    result = cli("import logs.tar.gz", 1)
    assert "Read 4 rows in 1 file; refused 1 file; passed over 1 file." in result.stdout
    assert "logs.tar.gz/logs/broken.csv" in result.stderr
    assert cli.sql("SELECT target, date, source, line FROM results") == [
        ("gfx942_80", "2026-01-05", f"{cli.folder}/logs.tar.gz/logs/mi308x/2026-01-05.csv", 2)
    ]
    assert "Nothing that is stored came from" in cli("withdraw logs.tar", 1).stderr
    assert cli.rows("withdraw logs.tar.gz --dry-run") == cli.rows("withdraw logs.tar.gz/logs")
    assert cli.sql("SELECT count(*) FROM loads") == [(0,)]


def test_a_file_whose_rows_are_all_passed_over_is_refused_without_a_traceback(cli):
    write(cli.folder, {"untuned.csv": "GemmTunableOp_Half_TN,tn_8_8_8\n"})
    assert "There are no results in untuned.csv" in cli("import untuned.csv", 1).stderr


def test_a_huge_file_is_stored_in_parts_and_keeps_its_repeats(cli, project, monkeypatch):
    monkeypatch.setattr(staging, "_MAX_LOAD_ROWS", 10)
    write(cli.folder, {"h100.csv": HEADER + "".join(f"{m},8,8,1\n" for m in range(1, 21)) * 2})
    staging.stage(project.home, "key", [read_load(cli.folder / "h100.csv").rows])
    added = staging.store_staged(project.home, "key")
    assert len(added) > 1
    assert added["timings"].sum() == 40


def test_a_backfill_takes_its_range_and_skips_what_is_done(cli, monkeypatch):
    trained = []
    monkeypatch.setattr("tilewright.pipelines.launch.launch", lambda *_, **run: trained.append(run))
    days = {f"2026-01-0{day}.csv": f"{HEADER}8,8,8,{day}\n" for day in (1, 2, 4)}
    spanning = "date,m,n,k,time_us\n2026-01-03,8,8,8,3\n2026-01-09,8,8,8,9\n"
    write(cli.folder / "logs", days | {"all.csv": spanning, "2025-01-01.csv": "broken"})
    command = "backfill --from 2026-01-02 --to 2026-01-05 --archive logs --target mi300x"
    first = cli(command).stdout
    assert "filled 3 days; 0 were done already; 1 have no results (2026-01-05)" in first
    assert [run["partition_key"] for run in trained] == ["gfx942"]

    write(cli.folder / "logs", {"2026-01-04.csv": f"{HEADER}8,8,8,4\n8,8,8,4\n"})
    second = cli(command).stdout
    assert "Skipped 2 files" in second
    assert "Stored 1 timing and" in second
    assert cli.sql("SELECT list(time_us ORDER BY date) FROM results") == [([2, 3, 4, 4],)]

    project, dates = Project.open(Home(cli.home)), [dt.date(2026, 1, day) for day in (1, 5)]
    assert days_to_time(project, project.target("gfx942"), *dates, RunOptions()) == dates


@pytest.mark.parametrize(
    "flags", ["--from 2026-01-02 --to 2026-01-01", "--from 2026-01-01 --to 2026-01-02 --map m=a"]
)
def test_a_backfills_wrong_usage(cli, flags):
    assert flags.split()[-2] in cli(f"backfill {flags}", 2).stderr


def test_a_day_that_fails_does_not_stop_the_others(project):
    dates = [dt.date(2026, 1, 1), dt.date(2026, 1, 2)]
    failures = runs.time_days(project.home, "cpu", dates, RunOptions(suites=["absent"]), jobs=1)
    assert [failure[:10] for failure in failures] == list(map(str, dates))


def test_the_inbox_waits_for_whole_files_and_takes_each_once(cli, project):
    inbox, sensor = cli.home / "inbox", automation.inbox_sensor(project)
    files = {"a.csv": "8,8,8,1\n", "cut.csv": "8,8,8,2", "b.csv.part": "8,8,8,3\n"}
    write(inbox / "mi300x", {name: HEADER + row for name, row in files.items()})
    with dg.DagsterInstance.from_config(str(instance_folder(project.home))) as instance:
        assert not tick(sensor, instance).run_requests
        for path in inbox.rglob("*.csv*"):
            os.utime(path, (0, time.time() - 30))
        result = tick(sensor, instance)
        assert not tick(sensor, instance, result.cursor).run_requests
    [request] = result.run_requests
    launch(project, "import_files", request.run_config)
    assert cli.sql("SELECT target, time_us FROM results") == [("gfx942", 1)]


def test_retraining_waits_for_backfills(project):
    sensor, instance = automation.retraining_sensor(project), dg.DagsterInstance.ephemeral()

    def is_waiting():
        return "backfill" in (tick(sensor, instance).skip_message or "")

    with backfill_lock(project.home):
        assert is_waiting()
    assert not is_waiting()
    backfill = PartitionBackfill(
        "b", BulkActionStatus.REQUESTED, False, {}, 0.0, serialized_asset_backfill_data="{}"
    )
    instance.add_backfill(backfill)
    assert is_waiting()
    instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    assert not is_waiting()
