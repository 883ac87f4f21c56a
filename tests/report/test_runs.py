"""What the top of the report says about the last runs."""

import datetime as dt
import os
import re

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.warehouse.home import Home
from tilewright.workflows.daily.run_log import RunEntry, save_entry
from tilewright.workflows.project import Project
from tilewright.workflows.report import update_report, write_report

MONDAY, SUNDAY = dt.date(2026, 1, 5), dt.date(2026, 1, 4)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Home(tmp_path / "home")


def record_run(home, outcome, cause="", date=MONDAY, **fields):
    entry = RunEntry("h100", date, "measurements", **fields)
    entry.end(outcome, cause)
    save_entry(home, entry)


def visible_notes(home, target=None):
    """Return the tone and title of each note on a run that is shown without JavaScript."""
    page = write_report(Project.open(home), target=target).read_text("utf-8")
    return re.findall(r'<p class="note (\w+)"><b>(.*?)</b>', page)


@pytest.mark.parametrize(
    ("outcome", "tone", "words"),
    [
        ("failed", "bad", "failed"),
        ("killed", "bad", "was killed"),
        ("stopped", "warn", "stopped before it was done"),
    ],
)
def test_a_first_run_that_stored_nothing_is_reported_with_its_cause(home, outcome, tone, words):
    record_run(home, outcome, "The <driver> was not found.")
    assert visible_notes(home, "h100") == [(tone, f"The run of 2026-01-05 on h100 {words}.")]
    assert "The &lt;driver&gt; was not found." in (home.root / "report.html").read_text("utf-8")


def test_only_a_run_of_the_same_day_clears_a_failed_night(home):
    record_run(home, "failed", is_scheduled=True)
    record_run(home, "finished", date=SUNDAY)
    assert ("bad", "The scheduled run of 2026-01-05 on h100 failed.") in visible_notes(home)
    record_run(home, "finished")
    assert visible_notes(home) == [("plain", "The run of 2026-01-05 on h100 finished.")]


def test_a_failed_training_is_shown_beside_a_finished_run(home):
    record_run(home, "failed", is_training=True)
    record_run(home, "finished")
    assert [tone for tone, _ in visible_notes(home)] == ["plain", "bad"]


def test_a_night_that_never_ran_is_named_in_the_schedule_s_time_zone(home, tmp_path):
    (tmp_path / "tilewright.toml").write_text('[schedule]\nhour = 3\ntimezone = "Asia/Tokyo"')
    record_run(home, "finished", is_scheduled=True, started=dt.datetime(2026, 1, 4, 18, 0, 5))
    title = "No run on h100 is recorded since one was due, at 2026-01-06 03:00 JST."
    assert ("warn", title) in visible_notes(home)


def test_a_schedule_that_has_never_run_is_overdue_after_its_first_night(home, tmp_path):
    settings = tmp_path / "tilewright.toml"
    settings.write_text('[schedule]\ntargets = ["MI300X"]')
    assert visible_notes(home) == []
    os.utime(settings, (0, dt.datetime(2026, 1, 5, 12, tzinfo=dt.UTC).timestamp()))
    title = "No run on gfx942 is recorded since one was due, at 2026-01-06 02:00 UTC."
    assert visible_notes(home) == [("warn", title)]


def test_a_failure_is_reported_even_if_the_settings_are_broken(home, tmp_path):
    (tmp_path / "tilewright.toml").write_text("[schedule]\nhour = 99")
    record_run(home, "failed")
    assert [tone for tone, _ in visible_notes(home)] == ["bad"]


def test_an_update_creates_a_report_only_if_asked_and_never_raises(home):
    project, path = Project.open(home), home.root / "report.html"
    update_report(project)
    assert not path.exists()
    update_report(project, create=True)
    assert "No results yet" in path.read_text("utf-8")
    path.unlink()
    path.mkdir()
    update_report(project)
    assert path.is_dir()


def test_a_failed_run_is_reported_even_if_the_warehouse_cannot_be_read(home, monkeypatch):
    def damaged(project):
        raise TilewrightError("A file is damaged.")

    monkeypatch.setattr(Project, "stored_targets", damaged)
    record_run(home, "failed")
    update_report(Project.open(home), create=True)
    page = (home.root / "report.html").read_text("utf-8")
    assert "on h100 failed." in page and "A file is damaged." in page
    assert "No results yet" not in page
