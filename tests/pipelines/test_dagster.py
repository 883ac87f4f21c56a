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

import dagster as dg
import pytest

from tilewright.pipelines.definitions import build_definitions
from tilewright.pipelines.launch import instance_folder
from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project


@pytest.fixture
def definitions(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    return lambda: build_definitions(Project.open(Home(cli.home)))


@pytest.fixture
def instance(tmp_path):
    with dg.DagsterInstance.from_config(str(instance_folder(Home(tmp_path / "other")))) as opened:
        yield opened


def test_the_schedule_asks_for_today_on_targets_that_have_a_runner(cli, definitions, instance):
    settings = '[schedule]\ntier = 300\ntargets = ["cpu", "gfx942_1"]\n'
    (cli.folder / "tilewright.toml").write_text(settings)
    defs, now = definitions(), dt.datetime.now(dt.UTC)
    context = dg.build_schedule_context(instance, now, repository_def=defs.get_repository_def())
    [request] = defs.resolve_schedule_def("daily").evaluate_tick(context).run_requests
    assert request.partition_key == f"{now.date()}|cpu"
    config = dg.validate_run_config(defs.resolve_job_def("time_a_day"), request.run_config)
    assert config["resources"]["request"]["config"]["tier"] == "300"


def test_a_model_depends_on_every_day_of_its_own_target(definitions):
    graph, instance = definitions().resolve_asset_graph(), dg.DagsterInstance.ephemeral()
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
