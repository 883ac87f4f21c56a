"""Tests batch jobs behind a stand-in for sbatch. No real Slurm is involved."""

import threading

import pytest

from tests.gpu_runner.cases import plan_of, read_rows, tiled
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner import launcher
from tilewright.gpu_runner.batch_jobs import BatchJob, BatchSubmitter
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.workflows.daily.executors import family_versions, time_plan
from tilewright.workflows.project import Project

CPU = BUILT_IN_TARGETS["cpu"]
PLAN = plan_of(CPU, [tiled("gemm:fp32:rcr:8x8x200", "cpu", split) for split in (1, 2, 3)])

# Like sbatch, it takes only a script, and runs a copy of that somewhere else.
SBATCH = """#!/bin/sh
printf '%s\\n' "$@" "${TILEWRIGHT_BROKER_URL-}" > submitted
for script; do :; done
echo Submitted batch job 1
[ "$1" = --wait ] || exit 0
[ "$(head -c 2 "$script")" = '#!' ] && cp "$script" spooled || exit 1
spooled=$PWD/spooled
cd / && exec "$spooled"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "it's a $folder"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "sbatch").write_text(SBATCH)
    (folder / "sbatch").chmod(0o755)
    return folder


def test_a_job_is_run_and_no_row_of_a_failed_or_abandoned_one_is_lost(folder, monkeypatch, capfd):
    monkeypatch.setenv(BROKER_URL_VARIABLE, "redis://:hunter2@broker.invalid")
    command = '["./sbatch", "--wait", "--comment=a; $(b)"]'
    (folder / "tilewright.toml").write_text(f"[targets.cpu]\nlauncher = {command}\n")
    project, journal = Project.open(), folder / "round-1.jsonl"
    versions = family_versions(project, CPU)
    assert time_plan(project, PLAN, journal, versions, Timeouts()) == {"ok": 3}
    *flags, script, secret = (folder / "submitted").read_text().splitlines()
    assert (flags, script[-3:], secret) == (["--wait", "--comment=a; $(b)"], ".sh", "")
    assert capfd.readouterr().out == ""

    lines, journal = journal.read_text().splitlines(keepends=True), folder / "round-2.jsonl"
    (folder / "partial").write_text(lines[0] + lines[1][:50])
    cancelled = [
        "sh",
        "-c",
        'cd "${0%/*}"; cp ../../partial results.jsonl; echo Bye >runner.log; exit 9',
    ]
    with pytest.raises(TilewrightError, match=r"status 9, and left 2 instances untimed.*\n  Bye"):
        BatchSubmitter(cancelled, folder).run(PLAN, journal, Timeouts())
    assert len(read_rows(journal)) == 1

    abandoned = folder / ".tilewright-jobs" / f"{stable_hash(journal)}-old"
    abandoned.mkdir()
    (abandoned / "results.jsonl").write_text("".join(lines))
    assert BatchSubmitter(["false"], folder).run(PLAN, journal, Timeouts()) == {"ok": 2}
    assert journal.read_text() == "".join(lines)
    assert not list(abandoned.parent.iterdir())


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["./sbatch"], "must wait for its job"),
        (["sbatch --wait"], "each argument as a string of its own"),
        (["false"], "The runner never started"),
    ],
)
def test_a_launcher_that_times_nothing(folder, arguments, advice):
    with pytest.raises(TilewrightError, match=advice):
        BatchSubmitter(arguments, folder).run(PLAN, folder / "round-1.jsonl", Timeouts())


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_a_job_ends_when_it_is_cancelled_or_no_longer_renewed(folder, monkeypatch, is_cancelled):
    monkeypatch.setattr(launcher, "_LEASE_TIMEOUT_S", 60 if is_cancelled else 0.3)
    (job := BatchJob(folder)).renew_lease()
    (
        watcher := threading.Thread(target=launcher.wait_for_lease_end, args=[folder / "lease"])
    ).start()
    if is_cancelled:
        job.cancel()
    watcher.join(10)
    assert not watcher.is_alive()
