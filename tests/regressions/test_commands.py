import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.workflows.daily.journals import timing_lock
from tilewright.workflows.regressions.webhook import WEBHOOK_VARIABLE

STEP = [10, 10, 10, 10, 12, 12]


def regressions(*arguments):
    return CliRunner().invoke(main, ["regressions", *arguments])


def listed(*arguments):
    result = regressions(*arguments, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.messages.append(body)
            self.send_response(server.status)
            self.send_header("Location", "/s3cret")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.messages = 200, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv(WEBHOOK_VARIABLE, f"http://127.0.0.1:{server.server_port}/s3cret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_an_accepted_finding_is_the_new_baseline(histories):
    histories.add(histories.rows([10, 10, 10, 10, None, 12, 12], device="PCIe"))
    status, [finding] = listed()
    assert (status, finding["date"]) == (1, "2026-01-06")
    assert "h100 (PCIe)  20.0% slower" in regressions().stdout
    assert listed("--target", "gfx942") == (0, [])
    assert "There is no finding 'x'" in regressions("accept", finding["id"], "x").stderr
    assert regressions("accept").exit_code == 2

    assert finding["id"] in regressions("accept", finding["id"]).stdout
    assert listed() == (0, [])
    # It began a day earlier than was known, and then got worse.
    histories.add(histories.rows([12, None, None, 12, 15, 15], start=4, device="PCIe"))
    status, found = listed("--status", "all")
    assert [(item["status"], item["date"], round(item["slowdown"], 2)) for item in found] == [
        ("open", "2026-01-09", 1.25),
        ("accepted", "2026-01-05", 1.2),
    ]


def test_the_webhook_gets_each_finding_once_and_is_never_named(histories, webhook, monkeypatch):
    histories.add(histories.rows(STEP, version="<!here>"))
    for webhook.status in (500, 302):
        output = regressions("--notify").output
        assert f"status {webhook.status}" in output
        assert "s3cret" not in output
    webhook.status = 200
    with timing_lock(histories.home, "h100"):
        assert "Sent to the webhook: 0." in regressions("--notify").output
    for _ in range(2):
        regressions("--notify")
    [message] = webhook.messages
    assert [item["first_bad_version"] for item in message["findings"]] == ["<!here>"]
    assert "first bad &lt;!here&gt;" in message["text"]

    histories.add(histories.rows(STEP, m=2))
    with monkeypatch.context() as patch:
        patch.setenv(WEBHOOK_VARIABLE, "s3cret")
        output = regressions("--notify").output
        assert "no http or https URL" in output
        assert "s3cret" not in output
    regressions("--notify")
    assert [item["m"] for item in webhook.messages[1]["findings"]] == [2]


def test_an_import_that_regresses_succeeds_with_a_failed_check(histories, webhook, tmp_path):
    from tilewright.assets.imports import import_config
    from tilewright.pipelines.definitions import build_definitions
    from tilewright.workflows.imports.read_files import ImportOptions
    from tilewright.workflows.project import Project

    lines = [f"h100,2026-01-0{day},8,8,8,{time}" for day, time in enumerate(STEP, 1)]
    (path := tmp_path / "old.csv").write_text("\n".join(["target,date,m,n,k,time_us", *lines]))
    job = build_definitions(Project.open()).resolve_job_def("import_files")
    result = job.execute_in_process(import_config(ImportOptions([str(path)])))
    checks = {item.check_name: item.passed for item in result.get_asset_check_evaluations()}
    assert (result.success, checks["no_open_regression"]) == (True, False)
    assert len(webhook.messages) == 1
