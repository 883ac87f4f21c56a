import contextlib
import datetime as dt
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from tests.pipelines.conftest import tick_schedule
from tilewright.gpu_runner import devices
from tilewright.pipelines.definitions import build_definitions
from tilewright.warehouse.home import Home
from tilewright.workflows.daily import schedule
from tilewright.workflows.daily.run_log import recent_runs
from tilewright.workflows.project import Project


@pytest.fixture
def project(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)

    def with_settings(text=""):
        (cli.folder / "tilewright.toml").write_text(text)
        return Project.open(Home(cli.home))

    return with_settings


def test_the_schedule_opens_no_device_and_records_a_target_that_has_no_driver(project, monkeypatch):
    monkeypatch.setattr(devices, "open_device_processes", None)
    monkeypatch.setattr(schedule, "may_have_device", lambda backend: backend != "cuda")
    project = project(
        '[schedule]\ntier = 300\ntargets = ["cpu", "gfx942", "h100"]\n'
        'families = ["triton_splitk"]\nsuites = ["odd", "mine.csv"]\n'
    )
    [request] = tick_schedule(project)
    assert request.partition_key == f"{dt.datetime.now(dt.UTC).date()}|gfx942"
    options = request.run_config["resources"]["request"]["config"]
    assert (options["tier"], options["family"]) == ("300", "triton_splitk")
    assert options["suites"] == ["odd", str(project.settings_folder / "mine.csv")]
    [(target, [entry])] = recent_runs(project.home).items()
    assert (target, entry.outcome, entry.is_scheduled) == ("h100", "failed", True)


def test_the_local_gpu_is_probed_once_for_the_schedule(project, monkeypatch):
    found = [project().target("gfx942")]
    monkeypatch.setattr(Project, "local_target", lambda _: found.pop())
    assert [schedule.scheduled_targets(project())[0].name for _ in range(2)] == ["gfx942"] * 2


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_latest_partition_is_today(project, zone):
    graph = build_definitions(project(f'[schedule]\ntimezone = "{zone}"')).resolve_asset_graph()
    dates = graph.get(dg.AssetKey("warehouse")).partitions_def.time_window_partitions_def
    assert dates.get_last_partition_key() == str(dt.datetime.now(ZoneInfo(zone)).date())


def test_every_job_and_check_has_a_description(project):
    definitions = build_definitions(project())
    checks = [
        spec
        for asset in (*definitions.assets, *definitions.asset_checks)
        for spec in asset.check_specs
    ]
    assert len(checks) == 5
    assert all(item.description for item in (*definitions.jobs, *checks))


def test_an_import_with_no_config_succeeds_so_that_all_can_be_materialized(project):
    job = build_definitions(project()).resolve_job_def("import_files")
    assert job.execute_in_process().success


def test_a_model_depends_on_every_day_of_its_own_target(project):
    graph, instance = (
        build_definitions(project()).resolve_asset_graph(),
        dg.DagsterInstance.ephemeral(),
    )
    mapping = graph.get_partition_mapping(dg.AssetKey("model"), dg.AssetKey("warehouse"))
    instance.add_dynamic_partitions("targets", ["a", "b"])
    days, targets = (graph.get(dg.AssetKey(name)).partitions_def for name in ("warehouse", "model"))
    upstream = mapping.get_upstream_mapped_partitions_result_for_partitions(
        targets.subset_with_partition_keys(["a"]), targets, days, dynamic_partitions_store=instance
    )
    keys = set(upstream.partitions_subset.get_partition_keys())
    assert "2026-01-05|a" in keys
    assert {key.partition("|")[2] for key in keys} == {"a"}


def test_the_ui_shows_the_command_lines_runs(cli):
    (cli.folder / "one.csv").write_text("target,m,n,k,time_us\nh100,8,8,8,1\n")
    cli("import one.csv")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    query = """{
        runsOrError { ... on Runs { results { jobName status } } }
        assetNodes { assetKey { path } }
    }"""
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/graphql",
        json.dumps({"query": query}).encode(),
        {"Content-Type": "application/json"},
    )
    command = [Path(sys.executable).with_name("tilewright"), "ui", "--port", str(port)]
    environment = os.environ | {"TILEWRIGHT_HOME": str(cli.home)}
    server = subprocess.Popen(command, cwd=cli.folder, env=environment, start_new_session=True)
    opener, answer = urllib.request.build_opener(urllib.request.ProxyHandler({})), None
    try:
        for _ in range(600):
            assert server.poll() is None
            with contextlib.suppress(OSError), opener.open(request, timeout=60) as response:
                answer = json.load(response)["data"]
                break
            time.sleep(0.25)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert {"jobName": "import_files", "status": "SUCCESS"} in answer["runsOrError"]["results"]
    assert {"assetKey": {"path": ["policy"]}} in answer["assetNodes"]
