"""The exports see a policy only through its picks, so a rule with a known answer stands in."""

import csv
import json
import os
import re
import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from tilewright.core.errors import TilewrightError
from tilewright.core.families import k_steps, tile_count
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.targets import find_target
from tilewright.exports import (
    EXPORTERS,
    ExportOptions,
    FamilyData,
    tensile,
    triton,
    with_library_inputs,
)
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.tool_output.tensile_names import solution_axes
from tilewright.learning.family_timings import split_by_family
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary
from tilewright.workflows.policies.export import _read_shapes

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
    def ranges(self):
        return [(1, 8192), (1, 8192), (1, 8192), (1, 1)]

    def contenders(self, shape):
        return cheapest_first(tuple(self.kernels), shape)


def trained(rows, family):
    """Return a policy set for one variant, and its timings."""
    op = parse_problem(rows["problem"][0]).op
    rows = rows.with_columns(op=pl.lit(op), family=pl.lit(family), age=0)
    [timings] = split_by_family(rows)
    variant = parse_problem(rows["problem"][0]).variant
    kernels = [parse_config(key).kernel for key in timings.training["config"].unique().sort()]
    policies = {variant: CheapestFirst(variant, list(dict.fromkeys(kernels)))}
    data, scores = TrainingSummary(len(rows), 1, ["v1"]), {"policy": Score(0, 0)}
    return PolicySet("abc123", TARGET, op, family, data, scores, policies), timings


def sweep(configs, shapes, family, layout="rcr", template="gemm:fp16:{layout}:{sizes}"):
    rows = [
        (
            parse_problem(template.format(layout=layout, sizes="x".join(map(str, shape[:3])))).key,
            config.key,
            "ok",
            cost(shape, config),
        )
        for shape in shapes
        for config in configs
    ]
    return trained(
        pl.DataFrame(rows, ["problem", "config", "status", "time_us"], orient="row"), family
    )


def random_shapes(count, seed):
    sizes = 2 ** np.random.default_rng(seed).uniform(0, 13, (count, 3))
    return [Shape(*row) for row in sizes.astype(int).tolist()]


def render(kind, policy_set, timings, call_counts, shapes=(), merge=()):
    options = ExportOptions(dict.fromkeys(policy_set.policies, shapes), merge)
    return EXPORTERS[kind].render([policy_set], lambda _: FamilyData(timings, call_counts), options)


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
    assert name == "aquavanjaram942_gfx942_my_family_fp16_ccc_dtree.yaml"  # or Tensile skips it
    assert (logic["ScheduleName"], logic["PerfMetric"]) == ("aquavanjaram942", "ExperimentalDTree")
    assert any(name in step for step in rendered.install_steps)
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


def has_even_split(entry, k):
    return entry["NUM_KSPLIT"] == 1 or k % (entry["NUM_KSPLIT"] * entry["BLOCK_SIZE_K"]) == 0


def triton_tables(rendered):
    """Return the buckets of each file of the nested layout, by its name."""
    paths = {Path(name): text for name, text in rendered.files.items() if "/triton/gemm/" in name}
    return {path.stem: json.loads(text) for path, text in paths.items()}


def triton_entry(rendered, shape, bounds=triton.M_BOUNDS):
    """Look a shape up as AITER's get_gemm_config does."""
    tables, ending = triton_tables(rendered), f"-N={shape.n}-K={shape.k}"
    buckets = tables[next((name for name in tables if name.endswith(ending)), "DEFAULT")]
    keys = [f"M_LEQ_{bound}" for bound in bounds if shape.m <= bound]
    return buckets[next(key for key in [*keys, "any"] if key in buckets)]


def triton_sweep(template, tiles, **axes):
    configs = [
        Config.of(dict(tile_m=m, tile_n=n, tile_k=k, warps=4, stages=2, split_k=1, **axes))
        for m, n, k in tiles
    ]
    shapes = [Shape(m, 1024, 2048) for m in (1, 17, 40, 900)]
    return sweep(configs, shapes, "mine", template=template)


BLOCK_SCALED = "gemm:fp8:rcr:{sizes}:scaling=block"


def test_a_triton_split_is_even_and_was_timed_at_its_k():
    frame = read_results(Path(__file__).parent / "data/uneven_split.csv", ReadOptions()).frame
    is_left_out = pl.col("problem").str.contains("x8192") & (pl.col("split_k") > 2)
    new_k = [Shape(1, 2048, 7168), Shape(1, 2048, 6400)]
    rendered = render("triton", *trained(frame.filter(~is_left_out), "blockscale"), {}, new_k)
    largest = {
        int(name.partition("-K=")[2] or 0): max(entry["NUM_KSPLIT"] for entry in buckets.values())
        for name, buckets in triton_tables(rendered).items()
    }
    assert largest == {0: 1, 5120: 8, 8192: 2, 12800: 4, 16384: 8, 7168: 8, 6400: 2}


def test_a_block_scaled_entry_has_the_depth_of_the_scale_block():
    policy_set, timings = triton_sweep(BLOCK_SCALED, [(16, 64, 64), (64, 64, 256), (64, 128, 128)])
    [(variant, policy)] = policy_set.policies.items()
    never_128 = replace(policy, kernels=[k for k in policy.kernels if k.tile[2] != 128])
    for given in (policy_set, replace(policy_set, policies={variant: never_128})):
        tables = triton_tables(render("triton", given, timings, {})).values()
        assert {entry["BLOCK_SIZE_K"] for buckets in tables for entry in buckets.values()} == {128}


@pytest.mark.parametrize(
    ("template", "tile", "reason"),
    [
        (BLOCK_SCALED, (16, 64, 64), "tile_k of 128"),
        ("gemm:fp16:rcr:{sizes}", (48, 64, 64), "powers of two"),
        ("gemm:fp32:rcr:{sizes}", (16, 64, 64), "no Triton GEMM of this type"),
        ("gemm_preshuffle:fp16:rcr:{sizes}", (16, 64, 64), "no Triton GEMM of this type"),
        ("gemm_preshuffle:fp8:rcr:{sizes}", (16, 64, 64), "no Triton GEMM of this type"),
    ],
)
def test_what_aiter_cannot_run_is_left_out_with_the_reason(template, tile, reason):
    rendered = render("triton", *triton_sweep(template, [tile]), {})
    assert not rendered.files
    assert reason in rendered.summaries[0]


def test_aiter_is_never_given_a_kernel_that_was_timed_with_a_fused_reduction():
    family = triton_sweep("gemm:fp16:rcr:{sizes}", [(16, 64, 128)], fused_reduction=1)
    rendered = render("triton", *family, {})
    assert not rendered.files and "no fused reduction" in rendered.summaries[0]


def test_a_triton_entry_has_only_keys_that_aiters_kernel_takes():
    axes = {"remap": True, "group_m": 4, "cache_modifier": "cg", "waves_per_eu": 2}
    rendered = render("triton", *triton_sweep("gemm:bf8:rcr:{sizes}", [(16, 64, 64)], **axes), {})
    assert "GEMM-A8W8-N=1024-K=2048" in triton_tables(rendered)
    assert triton_entry(rendered, Shape(1, 1024, 2048)) == {
        "BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 4,
        "NUM_KSPLIT": 1, "num_warps": 4, "num_stages": 2, "waves_per_eu": 2,
        "cache_modifier": ".cg",
    }  # fmt: skip
    assert "no key for remap" in rendered.summaries[0]


def test_preshuffled_fp4_changes_its_tile_at_an_m_of_32():
    family = triton_sweep("gemm_preshuffle:fp4:rcr:{sizes}", [(16, 64, 256), (64, 64, 256)])
    rendered, bounds = render("triton", *family, {}), (4, 8, 16, 31, *triton.M_BOUNDS[4:])
    for m in (1, 16, 31, 32, 33, 9000):
        entry = triton_entry(rendered, Shape(m, 1024, 2048), bounds)
        assert (entry["BLOCK_SIZE_M"] >= 32) == (m >= 32)
        assert {"waves_per_eu", "matrix_instr_nonkdim"} < entry.keys()  # its kernel needs them


@pytest.mark.parametrize(
    ("default", "installed"),
    [
        ("gemm/gfx942-GEMM-A16W16.json", "gemm/gfx942-GEMM-A16W16-N=1024-K=2048.json"),
        (
            "gfx942/triton/gemm/gemm_a16w16/DEFAULT.json",
            "gfx942/triton/gemm/gemm_a16w16/GEMM-A16W16-N=1024-K=2048.json",
        ),
    ],
)
def test_the_printed_steps_install_the_layout_that_aiter_has(tmp_path, default, installed):
    rendered = render("triton", *triton_sweep("gemm:fp16:rcr:{sizes}", [(16, 64, 64)]), {})
    configs, out = tmp_path / "aiter/ops/triton/configs", tmp_path / "my exports"
    files = {out / name: text for name, text in rendered.files.items()}
    for path, text in (files | {configs / default: "AITER's"}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    environment = os.environ | {"out": str(out), "PYTHONPATH": str(tmp_path)}
    subprocess.run(["sh", "-ec", "\n".join(rendered.install_steps)], env=environment, check=True)
    assert set(configs.rglob("*.json")) == {configs / default, configs / installed}
    assert (configs / default).read_text() == "AITER's"


def test_triton_buckets_are_looked_up_and_legal(triton_family):
    rendered = render(
        "triton", *triton_family, {"gemm:fp16:rcr:5x70x9000": 3, "gemm:bf16:rcr:1x2x3": 1}
    )
    files = {name.removeprefix("mine_fp16_rcr/"): text for name, text in rendered.files.items()}
    assert "abc123" in files.pop("stamp.txt")
    ends = "", "-N=512-K=8192", "-N=4096-K=4096", "-N=1024-K=100", "-N=70-K=9000"
    for end in ends:
        nested = f"gfx942/triton/gemm/gemm_a16w16/{f'GEMM-A16W16{end}' if end else 'DEFAULT'}.json"
        assert files.pop(nested) == files[f"gfx942-GEMM-A16W16{end}.json"]
    assert len(files) == len(ends)
    for name, text in files.items():
        k = int(match[1]) if (match := re.search(r"K=(\d+)", name)) else 1
        buckets = json.loads(text)
        assert {"any"} < set(buckets) <= {"any", *(f"M_LEQ_{bound}" for bound in triton.M_BOUNDS)}
        assert all(has_even_split(entry, k) for entry in buckets.values())
    assert triton_entry(rendered, Shape(3, 512, 8192))["NUM_KSPLIT"] == 8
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
    assert by_sizes.keys() - untimed == {(1, 512), (3, 512), (100, 512), (7, 1024)}
    assert (5, 128) in untimed
    assert by_sizes[7, 1024]["kernelName"] == "'=1+1"
    assert "9" not in {row["kernelId"] for row in rows}


def aiter_row(rows, m, n, k):
    """Look a shape up as AITER does on gfx942: at M, then at two paddings of it."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    coarse = 8192 if m > 8192 and n > 4096 else 2 ** (m - 1).bit_length()
    keys = (("gfx942", "304", str(x), str(n), str(k)) for x in (m, -(-m // step) * step, coarse))
    return next((rows[key] for key in keys if key in rows), None)


def aiter_index(rendered):
    [text] = (text for name, text in rendered.files.items() if name.endswith(".csv"))
    rows = rows_of(text)
    index = {tuple(row[name] for name in ("gfx", "cu_num", "M", "N", "K")): row for row in rows}
    assert len(index) == len(rows)  # AITER refuses a repeated key
    return index


def test_an_aiter_table_serves_every_m_with_a_kernel_that_can_run_it(read):
    shapes = [Shape(5, 128, 8192), Shape(5, 7168, 384), Shape(5, 100, 4096)]
    rendered = render("aiter", *trained(read(BLOCKSCALE), "aiter_a8w8_blockscale"), {}, shapes)
    rows = aiter_index(rendered)
    for n, k in ((512, 4096), (128, 8192), (7168, 384)):
        for m in (*range(1, 300), 1000, 4097, 8193, 70_000, 2**20):
            row = aiter_row(rows, m, n, k)
            split = 2 ** int(row["splitK"]) if row["libtype"] == "ck" else int(row["splitK"])
            assert k % (128 * split) == 0 or (n, k) == (512, 4096)
            assert split == 1 or m < 70_000
    assert aiter_row(rows, 5, 100, 4096) is None  # no tile divides that N
    assert "such as 100 and 4096" in rendered.summaries[0]
    steps, stamp = "\n".join(rendered.install_steps), [*rendered.files.values()][1]
    assert 'AITER_CONFIG_GEMM_A8W8_BLOCKSCALE="$out/a8w8_blockscale_tuned_gemm.csv"' in steps
    assert all(word in text for word in ("REBUILD=1", "--merge", "':'") for text in (steps, stamp))


def test_a_shape_with_no_type_serves_every_variant_and_another_types_none(read, tmp_path):
    policy_sets = [trained(read(text), "aiter")[0] for text in (BLOCKSCALE, BF16)]
    (bare := tmp_path / "bare.csv").write_text("M,N,K\n1,2,3\n")
    (typed := tmp_path / "a8w8_blockscale_untuned_gemm.csv").write_text("M,N,K\n4,5,6\n")
    shapes = {v.dtype: sizes for v, sizes in _read_shapes([bare, typed], policy_sets).items()}
    assert shapes == {"fp8": [Shape(1, 2, 3), Shape(4, 5, 6)], "bf16": [Shape(1, 2, 3)]}
    (mixed := tmp_path / "mixed.txt").write_text("gemm:bf16:rcr:7x8x9\nfused_moe:tokens=1\n")
    assert [*_read_shapes([mixed], policy_sets).values()] == [[Shape(7, 8, 9)]]
    (typed := tmp_path / "typed.csv").write_text("M,N,K,dtype\n4,5,6,fp32\n")
    with pytest.raises(TilewrightError, match="no shape of a trained variant"):
        _read_shapes([typed], policy_sets)


def test_a_kernel_with_no_tile_is_not_given_sizes_that_it_never_ran(read):
    skinny = BF16.replace("flydsl,0,7,4.5,flydsl_gemm_t16x64x128_split_k7_gfx942", "skinny,2,0,1,x")
    rendered = render("aiter", *trained(read(skinny), "aiter_bf16"), {}, [Shape(1, 100, 100)])
    libraries = {key[2:]: row["libtype"] for key, row in aiter_index(rendered).items()}
    assert [key for key, name in libraries.items() if name == "skinny"] == [("1", "64", "7168")]
    assert {name for (_, n, _), name in libraries.items() if n == "100"} == {"torch"}


def test_one_bf16_table_holds_plain_and_preshuffled_rows(read):
    families = [
        trained(read(text), "aiter_bf16")
        for text in (BF16, BF16.replace("False,False", "False,True"))
    ]
    data = {policy_set.op: FamilyData(timings, {}) for policy_set, timings in families}
    rendered = EXPORTERS["aiter"].render([pair[0] for pair in families], lambda s: data[s.op])
    rows = rows_of(rendered.files["bf16_tuned_gemm.csv"])
    assert {row["bpreshuffle"] for row in rows} == {"True", "False"}


def test_merging_keeps_every_row_of_the_users_and_hides_none(read, tmp_path):
    (models := tmp_path / "configs/model_configs").mkdir(parents=True)
    (models.parent / "a8w8_blockscale_tuned_gemm.csv").write_text(
        "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,errRatio\n"
        "gfx942,304,1,512,4096,ck,70,0,9.0,slower,0\n"
        "gfx942,304,3,512,4096,ck,71,0,2.0,faster,0\n"
        "gfx942,304,8,128,8192,ck,72,0,2.0,eight,0\n"
        "gfx950,256,1,512,4096,ck,-1,0,2.0,other_gpu,0\n"
    )
    (models / "x_a8w8_blockscale_tuned_gemm.csv").write_text(  # of an older generation
        "cu_num,M,N,K,kernelId,splitK,us,kernelName\n"
        "304,64,128,8192,73,0,2.0,sixty_four\n304,8,128,8192,74,0,3.0,repeated\n"
    )
    for other in ("a8w8_blockscale_untuned_gemm", "a8w8_blockscale_bpreshuffle_tuned_gemm"):
        (models / f"{other}.csv").write_text("M,N,K\n1,2,3\n")
    family, shapes = trained(read(BLOCKSCALE), "aiter_a8w8_blockscale"), [Shape(40, 128, 8192)]
    rows = aiter_index(render("aiter", *family, {}, shapes, [models.parent]))

    def kernels(ms, n=128, k=8192):
        return {aiter_row(rows, m, n, k)["kernelName"] for m in ms}

    assert (kernels([1], 512, 4096), kernels([3], 512, 4096)) == ({CK.format(16)}, {"faster"})
    assert (kernels(range(5, 9)), kernels(range(33, 65))) == ({"eight"}, {"sixty_four"})
    assert all(name.startswith(("a8w8", "_ZN")) for name in kernels([1, 4, 9, 32, 65, 9000]))
    assert aiter_row(rows, 64, 128, 8192)["libtype"] == "ck"
    assert rows["gfx950", "256", "1", "512", "4096"]["kernelId"] == "-1"


@pytest.mark.parametrize(
    ("text", "message"),
    [("M,N,K\n1,2,3\n", "no column kernelId"), ("M,N,K,kernelId\n1,2,3,4\n<<<<\n", "line 3")],
)
def test_a_file_that_cannot_be_merged_is_named(read, tmp_path, text, message):
    (path := tmp_path / "mine.csv").write_text(text)
    with pytest.raises(TilewrightError, match=rf"mine\.csv.*{message}"):
        render("aiter", *trained(read(BLOCKSCALE), "aiter_a8w8_blockscale"), {}, merge=[path])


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
