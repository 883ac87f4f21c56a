"""The example of a user's program, from sampling to export."""

import runpy
import shutil

import pytest

from tests.gpu_runner.cases import ROOT


@pytest.mark.skipif(not shutil.which("cc"), reason="the example needs a C compiler, cc")
def test_the_example_is_sampled_stored_trained_and_exported(cli, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(cli.folder / "cache"))
    shutil.copytree(ROOT / "examples" / "program", cli.folder, dirs_exist_ok=True)
    run = "run --target cpu --family blocked_gemm --suite shapes.csv --tier 30 --max-builds 3"
    cli(f"{run} --guided-rounds 0 --max-minutes 10")
    [(count, configs, method)] = cli.sql(
        "SELECT count(*), count(DISTINCT config), any_value(method) FROM results"
    )
    assert (count > 20, 1 < configs <= 3, method) == (True, True, "hot")
    assert len(list(cli.folder.glob("cache/programs/blocked_gemm/*/fp32_*"))) == configs
    export = runpy.run_path(str(cli.home / "exports" / "cpu" / "tilewright_cpu.py"))
    assert export["blocked_gemm_fp32_rrr"](64, 64, 64).keys() == {"tile_m", "tile_n", "tile_k"}
