"""The runner from plan to JSON Lines: isolation, reruns and refusals."""

import ctypes.util
from dataclasses import replace

import pytest

from tests.gpu_runner.cases import ONE_OF_EACH_OP, TRANSFORMS, plan_of, python, read_rows, tiled
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, Instance
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.cli import main
from tilewright.gpu_runner.journal import open_journal
from tilewright.gpu_runner.runner import run_plan

CPU = BUILT_IN_TARGETS["cpu"]
PLAN = plan_of(CPU, (tiled(ONE_OF_EACH_OP[0], "cpu", split_k) for split_k in (1, 2, 3)))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The output of a whole run of PLAN."""
    path = tmp_path_factory.mktemp("finished") / "results.jsonl"
    assert run_plan(PLAN, path) == {"ok": 3}
    return path.read_bytes()


def test_every_op_runs_from_the_command_line(tmp_path):
    instances = [tiled(key, "cpu", 2) for key in ONE_OF_EACH_OP]
    instances.append(Instance(TRANSFORMS[0], "vendor_scipy_fft", Config()))
    plan_of(CPU, instances).write(tmp_path / "plan.json")
    assert main([str(tmp_path / "plan.json")]) == 0
    rows = read_rows(tmp_path / "plan.results.jsonl")
    assert {Instance.from_json(row) for row in rows} == set(instances)
    assert all(row["status"] == "ok" and row["time_us"] > 0 for row in rows)
    assert len({row["version"] for row in rows}) == len(rows)


def test_a_rerun_times_only_a_torn_last_line_and_then_nothing(tmp_path, finished):
    path = tmp_path / "results.jsonl"
    path.write_bytes(finished[:-40])
    assert run_plan(PLAN, path) == {"ok": 1}
    assert path.read_bytes().splitlines()[:2] == finished.splitlines()[:2]
    assert {Instance.from_json(row) for row in read_rows(path)} == set(PLAN.instances)
    complete = path.read_bytes()
    assert run_plan(PLAN, path) == {}
    assert path.read_bytes() == complete


def test_results_of_another_version_do_not_count(tmp_path, finished):
    path = tmp_path / "results.jsonl"
    path.write_bytes(finished)
    with open_journal(path, PLAN, {"cpu_splitk": "newer"}) as journal:
        assert not any(map(journal.contains, PLAN.instances))


@pytest.mark.parametrize("text", ["m,n,k\n1,2,3\n", "notes with no newline", '{"a": 1}\n', "[]\n"])
def test_a_foreign_output_file_is_refused_untouched(tmp_path, text):
    path = tmp_path / "notes.txt"
    path.write_text(text)
    with pytest.raises(TilewrightError, match=r"notes\.txt"), open_journal(path, PLAN, {}):
        pass
    assert path.read_text() == text


def test_two_runners_cannot_share_an_output(tmp_path):
    path = tmp_path / "results.jsonl"
    with open_journal(path, PLAN, {}), pytest.raises(TilewrightError) as error:
        run_plan(PLAN, path)
    assert "Another runner" in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "Cannot read"),
        ("not JSON", "is not a Tilewright plan"),
        (PLAN.to_text().replace("19x37x150", "19x0x150"), "n is 0"),
        (PLAN.to_text().replace('"family"', '"kin"'), "lacks 'family'"),
        (PLAN.to_text().replace('"format_version": 1', '"format_version": 99'), "Upgrade"),
        (PLAN.to_text().replace('"format_version": 1', '"format_version": "1"'), "is damaged"),
    ],
    ids=["missing", "garbage", "bad size", "missing key", "newer", "version as text"],
)
def test_a_bad_plan_gets_a_message(tmp_path, capsys, text, cause):
    path = tmp_path / "plan.json"
    if text:
        path.write_text(text)
    assert main([str(path)]) == 1
    message = capsys.readouterr().err
    assert cause in message
    assert str(path) in message
    assert not list(tmp_path.glob("*.jsonl"))


@pytest.mark.parametrize(("target", "library"), [("gfx942", "amdhip64"), ("h100", "cuda")])
def test_a_missing_driver_is_an_error_and_the_cpu_does_not_stand_in(tmp_path, target, library):
    if ctypes.util.find_library(library):
        pytest.skip(f"this machine has lib{library}")
    with pytest.raises(TilewrightError, match=f"cannot time {target}.*Install"):
        run_plan(replace(PLAN, target=BUILT_IN_TARGETS[target]), tmp_path / "results.jsonl")
    assert not list(tmp_path.iterdir())


def test_the_command_imports_none_of_the_heavy_packages():
    run = python("-X", "importtime", "-m", "gpu_runner", "--help")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in run.stderr.splitlines()}
    heavy = {"dagster", "duckdb", "polars", "scipy", "triton", "llvmlite", "hip", "cuda"}
    assert run.returncode == 0
    assert "numpy" in imported
    assert not imported & heavy
