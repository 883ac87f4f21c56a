"""The example of a user's program with an op of its own, from sampling to export."""

import runpy
import shutil

import pytest

import tilewright
from tests.gpu_runner.cases import ROOT


@pytest.mark.skipif(not shutil.which("cc"), reason="the example needs a C compiler, cc")
def test_the_example_is_sampled_stored_trained_and_exported(cli, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(cli.folder / "cache"))
    shutil.copytree(ROOT / "examples" / "rmsnorm", cli.folder, dirs_exist_ok=True)
    cli("run --target cpu --family rmsnorm --tier 40 --max-builds 2 --guided-rounds 0")
    [(count, method, has_flops)] = cli.sql(
        "SELECT count(*), any_value(method), "
        "bool_and(flops = 4 * (dims ->> 'rows')::INT * (dims ->> 'cols')::INT) FROM results"
    )
    assert (count > 20, method, has_flops) == (True, "hot", True)
    assert len(list(cli.folder.glob("cache/programs/rmsnorm/*/fp32_*"))) == 2

    pick = tilewright.Workspace(cli.home).policy(op="rmsnorm").select(rows=100, cols=1000)
    export = runpy.run_path(str(cli.home / "exports" / "cpu" / "tilewright_cpu.py"))
    [name] = export["__all__"][:1]
    assert export[name](100, 1000) == pick
    assert pick.keys() == {"LANES", "ROWS"}
