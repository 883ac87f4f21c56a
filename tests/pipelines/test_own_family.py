"""A user's family from the command line: sampled, stored, learned and exported as ours are."""

import json
import runpy
import shutil
from importlib.util import find_spec

import pytest

from tests.gpu_runner.cases import ROOT
from tests.support import toy_shapes, toy_time_us
from tilewright.core.plans import read_plan


@pytest.fixture
def cli(cli):
    examples = ROOT / "examples" / "own_kernels"
    shutil.copytree(examples, cli.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    rows = "".join(f"{m},{n},{k},fp32,rcr\n" for m, n, k in toy_shapes(12))
    (cli.folder / "shapes.csv").write_text(f"m,n,k,dtype,layout\n{rows}")
    return cli


def planned(cli, flags):
    cli(f"plan --target gfx942 --guided-rounds 0 -o plan.json {flags}")
    return read_plan(cli.folder / "plan.json").instances


def test_from_a_plan_to_an_export(cli):
    with (cli.folder / "tilewright.toml").open("a") as settings:
        settings.write("[sampling]\nmax_builds = {tiled = 4}\n")
    instances = planned(cli, "--family tiled --suite shapes.csv --tier 100")
    kernels = {instance.config.kernel for instance in instances}
    assert {instance.family for instance in instances} == {"tiled"} and 1 < len(kernels) <= 4

    def row(instance):
        sizes = *instance.problem.shape[:3], *instance.config.tile[:2], instance.config.split_k
        return json.dumps({**instance.to_json(), "time_us": toy_time_us(*sizes)})

    (cli.folder / "toy.jsonl").write_text("\n".join(map(row, instances)))
    (cli.folder / "tiled_gemm.py").write_text("raise SystemExit")  # nothing below may run it
    cli("import toy.jsonl --target gfx942")
    cli("train --target gfx942")
    cli("export python --target gfx942 -o out")
    pick = runpy.run_path(str(cli.folder / "out" / "tilewright_gfx942.py"))["tiled_fp32_rcr"]
    assert pick(100, 200, 5000) in [instance.config.axes for instance in instances]


@pytest.mark.skipif(not find_spec("triton"), reason="the example imports Triton")
def test_the_triton_example_finds_its_problems(cli):
    instances = planned(cli, "--family blockscale --suite a8w8_blockscale_untuned_gemm.csv")
    assert {(i.family, i.problem.variant.name) for i in instances} == {
        ("blockscale", "fp8_rcr_scaling_block")
    }
    refused = cli("plan --target gfx942 --family blockscale --suite shapes.csv", status=1)
    assert "Give --suite a file of the problems that it does take" in refused.stderr


def test_a_mistake_stops_only_the_plans_that_need_its_family(cli):
    description = cli.folder / "tiled_gemm.py"
    description.write_text(description.read_text().replace("w[columns]", "w[colums]"))
    refused = cli("plan --target gfx942 --family tiled --suite shapes.csv", status=1)
    assert "tiled_gemm.py, line " in refused.stderr and "colums" in refused.stderr
    assert not cli.state()
    assert planned(cli, "--family triton_splitk --suite shapes.csv --tier 20")
