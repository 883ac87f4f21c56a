from pathlib import Path

import pytest

from tests.gpu_runner.cases import python
from tilewright.gpu_runner.devices import probe_largest_device
from tilewright.pipelines.launch import instance_folder
from tilewright.warehouse.home import Home


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run --target gfx9422", 1, "Did you mean gfx942?"),
        ("run --op gem", 2, "Unknown op 'gem'"),
        ("run --suite nope", 1, "Unknown suite 'nope'"),
        ("run --suite nope.csv", 1, "no file nope.csv"),
        ("run --suite odd --dtype fp17", 2, "Unknown dtype 'fp17'"),
        ("run --date 05/01/2026", 2, "YYYY-MM-DD"),
        ("run --date 2999-01-01", 2, "out of range"),
        ("run --tier 0", 2, "not a tier"),
        ("run --suite odd --dims rows", 1, "--suite FILE"),
        ("run --replay table.csv --target h100", 1, "no file table.csv"),
        ("plan --target h100 --family cpu_splitk", 1, "does not run on h100"),
        ("plan --target h100 --suite odd --op fft", 1, "none for fft"),
        ("plan --target h100 --suite odd --max-problem-ms 1e-12", 1, "--max-problem-ms"),
        ("plan --target cpu --suite llm_prefill --tier weekly", 1, "--yes"),
        ("plan --target h100 --op-weights none.json", 1, "none.json"),
        ("compile --target cpu --suite odd -o out", 1, "no code objects"),
        ("import nope.csv", 1, "no file or folder"),
        ("import nope.csv --version ''", 2, "empty"),
        ("import nope.csv --family ' '", 2, "empty"),
        ("run --target ''", 2, "empty"),
        ("train --target h100", 1, "no results for h100"),
        ("train --default tile_m", 2, "not a config"),
        ("select --target h100 --shape 1x2x3", 1, "nothing is trained"),
        ("select --shape 1x2", 2, "MxNxK"),
        ("select --shape 0x2x3", 2, "m is 0"),
        ("select", 2, "one of --shape"),
        ("export cpp --target h100", 1, "nothing is trained"),
        ("sql 'FROM nope'", 1, "nope"),
        ("suites show fft/nope", 1, "Unknown suite"),
        ("sample --space nope.json --budget 0 -o out", 2, "--budget"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(cli, line, status, message):
    assert message in cli(line, status).stderr
    assert not list(cli.folder.iterdir())


def test_a_suite_that_no_kernel_suits_is_told_what_to_do(cli):
    (cli.folder / "mine.txt").write_text("64x64x64\n")
    assert "import" in cli("plan --target h100 --suite mine.txt --dtype fp4", 1).stderr


def test_a_killed_plan_leaves_no_scratch_for_long(cli):
    (folder := cli.home / "runs/h100/2026-01-05").mkdir(parents=True)
    (folder / ".chosen_instances.json.1.part").touch()
    cli("plan --target h100 --suite odd --tier 20 --date 2026-01-05")
    assert [path.name for path in folder.iterdir()] == ["chosen_instances.json"]


def test_a_damaged_log_of_runs_names_its_cure(cli):
    (cli.folder / "one.csv").write_text("target,m,n,k,time_us\nh100,8,8,8,1\n")
    (instance_folder(Home(cli.home)) / "history/runs.db").write_text("not a database" * 9)
    assert f"remove {cli.home / 'dagster'}" in cli("import one.csv", 1).stderr


def test_an_absent_gpu_is_never_replaced_by_the_cpu(cli):
    if Path("/dev/kfd").exists() and not isinstance(probe_largest_device("hip"), str):
        pytest.skip("this machine has an AMD GPU")
    assert "cannot time gfx942" in cli("run --target gfx942", 1).stderr
    assert not cli.home.exists()


def test_bad_settings_stop_a_run_and_fail_the_doctor(cli):
    (cli.folder / "tilewright.toml").write_text("[schedule]\nhour = 'two'\n")
    assert "schedule.hour" in cli("run", 1).stderr
    assert "broken" in cli("doctor", 1).stdout
    assert not cli.home.exists()


def test_a_name_that_the_locale_lacks_is_printed_escaped():
    suite = "norm:mode=größe:rows=4"
    process = python("-m", "tilewright", "suites", "show", suite, PYTHONIOENCODING="ascii")
    assert r"norm:mode=gr\xf6\xdfe:rows=4" in process.stdout, process.stderr
