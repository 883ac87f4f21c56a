"""The Python API, and what it and the quick commands import."""

import datetime as dt
import json
import logging
import runpy
import subprocess
import sys
from functools import cache

import pytest

import tilewright
from tests.support import quick_training, toy_shapes, toy_table
from tilewright import TilewrightError
from tilewright.core import installation
from tilewright.core.log import log
from tilewright.warehouse import expectations

SHAPES = toy_shapes(6)
HEAVY = {
    "dagster",
    "great_expectations",
    "numpy",
    "pandas",
    "polars",
    "pyarrow",
    "pydantic",
    "scipy",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    toy_table(SHAPES).write_parquet(folder / "fp16.parquet")
    toy_table(SHAPES[:2], dtype="bf16").write_parquet(folder / "bf16.parquet")
    workspace = tilewright.Workspace(folder / "home")
    summary = workspace.import_results([folder / "fp16.parquet"], str(folder / "bf16.parquet"))
    assert (summary.files, summary.timings, summary.targets) == (2, 8 * 64, ("toy",))
    with quick_training(steps=150):
        assert [policy.tags["dtype"] for policy in workspace.train()] == ["bf16", "fp16"]
    return workspace


@pytest.fixture
def export(home):
    return home.path / "exports/toy/tilewright_toy.json"


def test_sql_gives_a_frame_and_keeps_parameters_as_text(home):
    query = "SELECT count(*) AS rows FROM results WHERE dtype = ?"
    assert home.sql(query, "bf16").to_dicts() == [{"rows": 128}]
    assert home.sql(query, "x' OR true --")["rows"][0] == 0
    with pytest.raises(TilewrightError, match="read-only"):
        home.sql("DROP TABLE measurements")


def test_the_home_the_json_export_and_the_python_export_pick_alike(home, export, tmp_path):
    [module] = home.export("python", tmp_path)
    exported = runpy.run_path(module)["toy_fp16_rcr"]
    stored = home.policy(target="toy", op="gemm", dtype="torch.float16", layout="rcr")
    loaded = tilewright.load_policy(export, dtype="fp16")
    assert (loaded.id, loaded.target, loaded.family, loaded.op) == (stored.id, "toy", "toy", "gemm")
    assert loaded.dims == ("m", "n", "k", "batch")
    for m, n, k in toy_shapes(30, seed=1):
        top = loaded.top(3, m=m, n=n, k=k)
        assert top[0] == loaded.select(m=m, n=n, k=k) == stored.select(k=k, n=n, m=m)
        assert top[0] == exported(m, n, k)
        assert 1 <= len(top) == len({json.dumps(config) for config in top}) <= 3


def test_a_policy_keeps_to_its_caps(home):
    assert home.policy(dtype="fp16").select(m=16, n=16, k=4096)["split_k"] > 1
    with quick_training():
        capped = home.policy(dtype="fp16", max_split_k=1)
    assert capped.select(m=16, n=16, k=4096)["split_k"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda home: home.policy(), "Give dtype=. Several fit: gemm bf16_rcr, fp16_rcr"),
        (lambda home: home.policy(dtype="fp8"), "no policy for fp8"),
        (lambda home: home.policy(dtpye="fp16"), "Did you mean dtype"),
        (lambda home: home.policy(dtype="fp16", max_configs=0), "max_configs must be"),
        (lambda home: home.policy("h100"), "no results for h100"),
        (lambda home: home.policy(dtype="fp16").select(m=1, n=1), "given m=1, n=1"),
        (lambda home: home.policy(dtype="fp16").select(m=1.5, n=1, k=1), "whole numbers"),
        (lambda home: home.policy(dtype="fp16").select(m=0, n=1, k=1), "m is 0"),
        (lambda home: home.policy(dtype="fp16").top(0, m=1, n=1, k=1), "count of 1 or more"),
        (lambda home: home.export("cpp", __file__), r"test_api\.py: File exists"),
        (lambda home: home.export("c++"), "Unknown export"),
        (lambda home: home.import_results("absent.csv"), "no file or folder absent.csv"),
        (lambda home: home.import_results(__file__, date="5 May"), "not a date"),
    ],
)
def test_a_mistake_raises_an_error_that_names_it(home, call, message):
    with pytest.raises(TilewrightError, match=message):
        call(home)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not a Tilewright export"),
        (lambda text: text.replace('"leaves"', '"leafs"'), "is damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 9', 1), "Upgrade"),
    ],
)
def test_a_damaged_export_is_refused_when_it_is_loaded(export, tmp_path, damage, message):
    (path := tmp_path / "damaged.json").write_text(damage(export.read_text()))
    with pytest.raises(TilewrightError, match=message):
        tilewright.load_policy(path, dtype="fp16")


def test_an_import_logs_prints_nothing_and_raises_for_a_refused_file(
    tmp_path, monkeypatch, caplog, capsys
):
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, "tilewright")
    (tmp_path / "good.csv").write_text("m,n,k,latency\n8,8,8,0.5\n")
    (tmp_path / "bad.csv").write_text("m,n,k,latency\n8,8,oops,1\n")
    home = tilewright.Workspace(tmp_path / "home")
    with pytest.raises(tilewright.ImportRefusedError, match=r"bad\.csv") as refused:
        home.import_results(
            tmp_path,
            target="h100",
            date=dt.date(2026, 1, 5),
            columns={"time_ms": "latency"},
            dry_run=True,
        )
    assert "Would store 1 timing and" in str(refused.value.summary)
    assert "good.csv" in caplog.text
    assert capsys.readouterr() == ("", "")
    assert not home.path.exists()


def test_a_validator_that_dies_is_reported_and_started_again(monkeypatch):
    monkeypatch.setattr(expectations, "_validator", cache(expectations._validator.__wrapped__))
    expectations._validator().kill()
    with pytest.raises(TilewrightError, match="ended with status"):
        expectations.rows_out_of_range({"rule": expectations.ExpectedRange([1.0], 0, 1)})
    assert expectations._validator.cache_info().currsize == 0


def test_a_lite_installation_says_what_to_install(monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: name == "click")
    with pytest.raises(TilewrightError, match=r"lacks dagster, duckdb.*pip install \."):
        tilewright.Workspace()


def packages_imported_by(code, home):
    script = f"import sys; before = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    run = subprocess.run(
        [sys.executable, "-c", script],
        env={"TILEWRIGHT_HOME": str(home.path)},
        cwd=home.path,
        capture_output=True,
        text=True,
        check=True,
    )
    return {name.partition(".")[0] for name in run.stdout.splitlines()[-1].split()}


def test_a_pick_needs_only_the_standard_library(home, export):
    code = f"import tilewright as t; t.load_policy('{export}', dtype='fp16').select(m=1, n=2, k=3)"
    assert packages_imported_by(code, home) - sys.stdlib_module_names == {"tilewright"}


@pytest.mark.parametrize(
    "arguments", [["sql", "FROM best_configs"], ["select", "--dtype=fp16", "--shape=8x8x8"]]
)
def test_reading_commands_import_nothing_heavy(home, arguments):
    code = f"from tilewright.cli import main; main({arguments}, standalone_mode=False)"
    imported = packages_imported_by(code, home)
    assert "duckdb" in imported
    assert not imported & HEAVY


def test_without_torch_the_package_can_be_listed_and_the_decorator_says_what_to_install():
    script = (
        "import pydoc, sys\n"
        "sys.modules['torch'] = None\n"
        "from tilewright import *\n"
        "print(pydoc.render_doc('tilewright'))\n"
        "autotune([], key=[])"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "load_policy" in process.stdout
    assert "TilewrightError: tilewright.autotune needs torch and Triton" in process.stderr


@pytest.mark.parametrize(
    ("flag", "answer"), [("--version", tilewright.__version__), ("--help", "tilewright tune")]
)
def test_lite_gives_its_version_and_its_help(monkeypatch, capsys, flag, answer):
    monkeypatch.setattr(installation, "find_spec", lambda _: None)
    monkeypatch.setattr(sys, "argv", ["tilewright", flag])
    runpy.run_module("tilewright", run_name="__main__")
    assert answer in capsys.readouterr().out
