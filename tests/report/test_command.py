from pathlib import Path

import dagster as dg
import pytest
from click.testing import CliRunner

from tilewright.assets.resources import ProjectResource
from tilewright.assets.training import report
from tilewright.cli import main

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, home=project.home.root, status=0):
        environment = {"TILEWRIGHT_HOME": str(home)}
        result = CliRunner(env=environment, catch_exceptions=False).invoke(
            main, ["report", *arguments]
        )
        assert result.exit_code == status, result.output
        return result

    return invoke


def written(result):
    return Path(result.stdout.strip()).read_text("utf-8")


def test_the_asset_writes_every_target_into_the_home_newest_first(project, tabs, monkeypatch):
    monkeypatch.setattr("tilewright.workflows.report.build_tab", lambda _, t, *dates: tabs[t.name])
    result = dg.materialize(
        [report], resources={"place": ProjectResource(home=str(project.home.root))}
    )
    [made] = result.asset_materializations_for_node("report")
    assert made.metadata["path"].value == str(project.home.root / "report.html")
    page = (project.home.root / "report.html").read_text("utf-8")
    names = [part.partition('"')[0] for part in page.split('<article id="')[1:]]
    assert names == ["toy", "throttled", "busy", "broken", "winners", "named", "ffts"]


def test_the_flags_choose_the_output_the_target_and_the_day(run):
    result = run("-o", "new/folder", "--target", "ffts", "--date", "2026-01-03")
    assert result.stdout == "new/folder/report.html\n"
    assert written(result).count("<article") == 1
    assert "There are no results dated 2026-01-03" in written(result)


def test_an_empty_home_gets_a_page_that_says_how_to_start(run, tmp_path):
    page = written(run(home=tmp_path / "empty"))
    assert "No results yet" in page and "tilewright import" in page and len(page) < 20_000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "gfx942"], "Give one of broken, busy, ffts, named, throttled, toy, winners"),
        (["-o", "results.csv"], "End its name in .html"),
        (["--target", "ffts", "-o", "results.csv/report.html"], "Give another place with -o"),
    ],
)
def test_a_mistake_is_explained_and_overwrites_nothing(run, arguments, words):
    Path("results.csv").write_text("mine")
    assert words in run(*arguments, status=1).stderr
    assert Path("results.csv").read_text() == "mine"
