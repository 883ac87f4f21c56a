"""The exports see a policy only through its picks, so a rule with a known answer stands in."""

import csv
import json
import re
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import yaml

from tilewright.core.families import k_steps, tile_count
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import find_target
from tilewright.exports import EXPORTERS, FamilyData, tensile, triton, with_library_inputs
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.tool_output.tensile_names import solution_axes
from tilewright.learning.timings import split_by_family
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary

TARGET = find_target("gfx942")
TILES = [(16, 64), (32, 64), (64, 64), (128, 128), (256, 128)]
SPLITS = (1, 2, 4, 8)


def cost(shape, config):
    tile_m, tile_n, _ = config.tile
    rounds = -(-tile_count(shape, config) * config.split_k // TARGET.cu_count)
    steps = -(-k_steps(shape, config) // config.split_k)
    return 5 + config.split_k / 10 + rounds * steps * (tile_m + tile_n) / 1000


@cache
def cheapest_first(kernels, shape):
    configs = [k.with_split(s) for k in kernels for s in SPLITS if s <= k_steps(shape, k)]
    return sorted(configs, key=lambda config: cost(shape, config))


@dataclass(frozen=True)
class CheapestFirst:
    variant: Variant
    kernels: list[Config]

    @property
    def tables(self):
        return {"ranges": [[1, 8192], [1, 8192], [1, 8192], [1, 1]]}

    def rank(self, shape):
        return cheapest_first(tuple(self.kernels), shape)


def trained(rows, family):
    """Return a policy set for one variant, and its timings."""
    rows = rows.with_columns(op=pl.lit("gemm"), family=pl.lit(family), age=0)
    [timings] = split_by_family(rows)
    variant = parse_problem(rows["problem"][0]).variant
    kernels = [parse_config(key).kernel for key in timings.training["config"].unique().sort()]
    policies = {variant: CheapestFirst(variant, list(dict.fromkeys(kernels)))}
    data, scores = TrainingSummary(len(rows), 1, ["v1"]), {"policy": Score(0, 0)}
    return PolicySet("abc123", TARGET, "gemm", family, data, scores, policies), timings


def sweep(configs, shapes, family, layout="rcr"):
    rows = [
        (Gemm(*shape[:3], layout=layout).key, config.key, "ok", cost(shape, config))
        for shape in shapes
        for config in configs
    ]
    return trained(
        pl.DataFrame(rows, ["problem", "config", "status", "time_us"], orient="row"), family
    )


def random_shapes(count, seed):
    sizes = 2 ** np.random.default_rng(seed).uniform(0, 13, (count, 3))
    return [Shape(*row) for row in sizes.astype(int).tolist()]


def render(kind, policy_set, timings, call_counts):
    return EXPORTERS[kind].render([policy_set], lambda _: FamilyData(timings, call_counts))


def stated_efficiency(rendered):
    return float(re.search(r"own efficiency is ([\d.]+)", rendered.summaries[0])[1])


def with_other_audit_times(timings):
    return replace(timings, audit=timings.audit.with_columns(time_us=1 / pl.col("time_us")))


@pytest.fixture(scope="module")
def solutions():
    """Not every split of every kernel exists."""
    names = [
        f"Cijk_Ailk_Bljk_HHS_BH_MT{m}x{n}x32_GSU{split}_WG16_16_1"
        for m, n in TILES
        for split in ((1, 3, 8) if m < 256 else (1,))
    ]
    return {name: Config.of(solution_axes(name)) for name in names}


@pytest.fixture(scope="module")
def tensile_family(solutions):
    return sweep(solutions.values(), random_shapes(100, 0), 'my"\nfamily/..', "ccc")


@pytest.fixture(autouse=True)
def _fewer_synthetic_shapes(monkeypatch):
    monkeypatch.setattr(tensile, "_SHAPES", 150)


def test_tensile_trees_pick_legal_solutions_that_exist(tensile_family, solutions):
    rendered = render("tensile", *tensile_family, {})
    [(name, text)] = rendered.files.items()
    logic = yaml.safe_load(text)
    assert name == "gfx942_my_family_fp16_ccc_dtree.yaml"
    assert (logic["LibraryType"], logic["ArchitectureName"]) == ("DecisionTree", "gfx942")
    assert next(iter(logic)) == "MinimumRequiredVersion"
    assert all(f"#   {solution['SolutionNameMin']}" in text for solution in logic["Solutions"])
    for shape in [*random_shapes(200, 1), Shape(1, 1, 1), Shape(*[2**63 - 1] * 4)]:
        config = solutions[tensile.read_back(logic, shape)]
        assert config.split_k <= k_steps(shape, config)
    assert stated_efficiency(rendered) > 0.8
    assert "own efficiency is" in text


def test_tensile_trees_keep_a_cap_on_the_split(tensile_family):
    policy_set, timings = tensile_family
    [text] = render(
        "tensile", replace(policy_set, limits=PolicyCaps(4)), timings, {}
    ).files.values()
    assert {solution["GlobalSplitU"] for solution in yaml.safe_load(text)["Solutions"]} == {1, 3}


@pytest.fixture(scope="module")
def triton_family():
    configs = [
        Config.of({"tile_m": m, "tile_n": n, "tile_k": 64, "warps": 4, "stages": 2, "split_k": s})
        for m, n in TILES
        for s in SPLITS
    ]
    sizes = [(512, 8192), (4096, 4096), (1024, 100)]
    return sweep(configs, [Shape(m, *nk) for nk in sizes for m in range(1, 4000, 131)], "mine")


def test_triton_buckets_are_looked_up_and_legal(triton_family):
    rendered = render(
        "triton", *triton_family, {"gemm:fp16:rcr:5x70x9000": 3, "gemm:bf16:rcr:1x2x3": 1}
    )
    files = {name.removeprefix("mine_fp16_rcr/"): text for name, text in rendered.files.items()}
    assert "abc123" in files.pop("stamp.txt")
    ends = "", "-N=512-K=8192", "-N=4096-K=4096", "-N=1024-K=100", "-N=70-K=9000"
    assert set(files) == {f"gfx942-GEMM-A16W16{end}.json" for end in ends}
    for name, text in files.items():
        k = int(match[1]) if (match := re.search(r"K=(\d+)", name)) else 1
        buckets = json.loads(text)
        assert {"any"} < set(buckets) <= {"any", *(f"M_LEQ_{bound}" for bound in triton.M_BOUNDS)}
        assert all((e["NUM_KSPLIT"] - 1) * e["BLOCK_SIZE_K"] < k for e in buckets.values())
    assert triton.read_back(files, "gfx942-GEMM-A16W16", Shape(3, 512, 8192))["NUM_KSPLIT"] == 8
    assert stated_efficiency(rendered) > 0.85


def test_audit_timings_change_only_the_stated_efficiency(tensile_family, triton_family):
    for export, (policy_set, timings) in (("tensile", tensile_family), ("triton", triton_family)):
        one, other = (
            render(export, policy_set, given, {})
            for given in (timings, with_other_audit_times(timings))
        )
        assert stated_efficiency(one) > stated_efficiency(other)
        for name, text in one.files.items():
            assert re.sub("#.*", "", text) == re.sub("#.*", "", other.files[name])


def test_with_no_audits_no_efficiency_is_claimed(triton_family):
    policy_set, timings = triton_family
    rendered = render("triton", policy_set, replace(timings, audit=timings.audit.clear()), {})
    assert "cannot be measured" in rendered.summaries[0]


CK = "a8w8_blockscale_1x128x128_256x{}x64x128_intrawave_v1"
BLOCKSCALE = f"""gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,errRatio
gfx942,304,1,512,4096,ck,8,3,4.5,{CK.format(16)},0
gfx942,304,3,512,4096,asm,2,5,5.5,_ZN5aiter9fp8gemm_32x64E,0
gfx942,304,100,512,4096,ck,3,0,9.5,{CK.format(64)},0
gfx942,304,100,512,4096,ck,8,1,11,{CK.format(16)},0
gfx942,304,100,512,4096,ck,9,0,1.5,{CK.format(32)},0.5
gfx942,304,7,1024,256,ck,5,0,3.5,=1+1,0
"""
TYPES = "True,torch.bfloat16,torch.float32,False,False"
BF16 = f"""gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,\
libtype,solidx,splitK,us,kernelName
gfx942,304,1,64,7168,{TYPES},flydsl,0,7,4.5,flydsl_gemm_t16x64x128_split_k7_gfx942
gfx942,304,9,64,7168,{TYPES},opus,12,0,5.5,opus_gemm_256x64x96x64_2x1
gfx942,304,90,64,7168,{TYPES},torch,0,0,6.5,native
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "tuned.csv"
        path.write_text(text)
        return read_results(path, ReadOptions()).frame

    return read


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize(("text", "family"), [(BLOCKSCALE, "a8w8_blockscale"), (BF16, "bf16")])
def test_an_aiter_table_reads_back_as_its_winners(read, text, family):
    frame = read(text)
    files = render("aiter", *trained(frame, f"aiter_{family}"), {}).files
    winners = frame.filter(status="ok").sort("time_us").unique("problem", keep="first")
    columns = "problem", "config", "time_us", "arch", "cu_count"
    written = files[f"{family}_tuned_gemm.csv"]
    assert set(read(written).select(columns).rows()) == set(winners.select(columns).rows())
    assert "abc123" in files[f"{family}_tuned_gemm.stamp.txt"]

    def kernels(rows):
        return {(row["kernelName"].lstrip("'"), row["splitK"]) for row in rows}

    assert kernels(rows_of(written)) <= kernels(rows_of(text))


def test_aiter_rows_that_were_not_timed_have_no_time(read):
    call_counts = {
        f"gemm:fp8:rcr:{sizes}:scaling=block": 2 for sizes in ("5x128x8192", "100x512x4096")
    }
    files = render("aiter", *trained(read(BLOCKSCALE), "renamed"), call_counts).files
    rows = rows_of(files["renamed_a8w8_blockscale_tuned_gemm.csv"])
    by_sizes = {(int(row["M"]), int(row["N"])): row for row in rows}
    assert len(by_sizes) == len(rows)
    untimed = {
        sizes for sizes, row in by_sizes.items() if not row["us"] + row["tflops"] + row["bw"]
    }
    assert untimed == {(5, 128), (8, 1024), *((2**power, 512) for power in range(1, 8))}
    assert by_sizes[7, 1024]["kernelName"] == "'=1+1"
    assert "9" not in {row["kernelId"] for row in rows}


def test_an_aiter_table_keeps_a_cap_on_the_split(read):
    policy_set, timings = trained(read(BLOCKSCALE), "aiter_a8w8_blockscale")
    files = render("aiter", replace(policy_set, limits=PolicyCaps(1)), timings, {}).files
    assert {row["splitK"] for row in rows_of(files["a8w8_blockscale_tuned_gemm.csv"])} == {"0"}


def test_each_export_knows_its_families_by_their_axes(tensile_family, triton_family, read):
    families = tensile_family, trained(read(BF16), "renamed"), triton_family
    found = [
        [EXPORTERS[kind].applies(policy_set) for policy_set, _ in families]
        for kind in ("tensile", "aiter", "triton")
    ]
    assert found == np.eye(3, dtype=bool).tolist()


@pytest.mark.parametrize("kind", ["tensile", "aiter", "triton"])
def test_stored_inputs_keep_an_export_as_it_was(kind, request, read):
    if kind == "aiter":
        policy_set, timings = trained(read(BLOCKSCALE), "aiter_a8w8_blockscale")
    else:
        policy_set, timings = request.getfixturevalue(f"{kind}_family")
    inputs = with_library_inputs(policy_set, FamilyData(timings, {})).library_inputs
    assert list(inputs) == [kind]
    stored = replace(policy_set, library_inputs=json.loads(json.dumps(inputs)))
    first = timings.training["problem"][0]
    called = replace(parse_problem(first), m=77, n=640, k=8192)
    later = replace(timings, training=timings.training.filter(problem=first)), {called.key: 9}

    before = render(kind, policy_set, timings, {})
    assert render(kind, policy_set, *later) != before
    assert render(kind, with_library_inputs(stored, FamilyData(*later)), *later) == before


def test_stored_inputs_do_not_keep_a_kernel_that_has_since_given_a_wrong_result(read):
    policy_set, timings = trained(read(BLOCKSCALE), "aiter_a8w8_blockscale")
    stored = with_library_inputs(policy_set, FamilyData(timings, {}))
    wrong = timings.training.filter(pl.col("config").str.contains("fp8gemm"))
    later = replace(timings, failures=wrong.with_columns(status=pl.lit("wrong")))
    tables = (render("aiter", stored, given, {}).files for given in (timings, later))
    assert ["fp8gemm" in files["a8w8_blockscale_tuned_gemm.csv"] for files in tables] == [
        True,
        False,
    ]
