"""Tests models, servers' logs and AITER's MoE tables as suites."""

import json
import re
from pathlib import Path

import pytest

from tests.serving.models import BLOCK_FP8, DENSE, MOE, write_model
from tilewright.core.errors import TilewrightError
from tilewright.core.model_options import ModelOptions
from tilewright.core.serving_layers import USUAL_TOKENS, Experts, Linear, split_problem
from tilewright.formats.model_config import read_model
from tilewright.formats.problems import ReadOptions
from tilewright.formats.shapes import read_shapes
from tilewright.suites.models import served_model
from tilewright.workflows.suites import find_suite, of_op

SHARED = Path(__file__).resolve().parents[3] / "shared"


def layers_of(config, **options):
    return [tuple(entry) for entry in served_model(config, ModelOptions(**options)).layers]


def suite_layers(text):
    source = find_suite(str(text), ReadOptions())
    return {split_problem(problem)[0] for problem, _ in source.entries}, " ".join(source.notices)


def test_a_dense_model_has_each_layer_once_for_each_block():
    assert layers_of(DENSE, tp=4) == [
        ("qkv_proj", Linear(256, 512), 3),  # each key-value head is on two ranks
        ("o_proj", Linear(512, 128), 3),
        ("gate_up_proj", Linear(768, 512), 3),
        ("down_proj", Linear(512, 384), 3),
        ("lm_head", Linear(256, 512), 1),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tp": 2}, Experts(8, 2, 128, 512, "fp8", "block")),
        ({"tp": 4}, Experts(8, 2, 64, 512, "fp8", "block", block=64)),
        ({"tp": 4, "ep": 2}, Experts(4, 2, 128, 512, "fp8", "block", ep=2)),
        ({"ep": 8, "quantization": "none"}, Experts(1, 2, 256, 512, ep=8)),
        ({"quantization": "FP8"}, Experts(8, 2, 256, 512, "fp8", "tensor")),
    ],
)
def test_experts_follow_the_parallelism_and_the_quantisation(options, expected):
    layers = {name: layer for name, layer, _ in layers_of(MOE | BLOCK_FP8, **options)}
    assert layers["experts"] == expected == Experts.of(expected.problem(7))
    assert layers["router"].dtype == layers["lm_head"].dtype == "bf16"


def test_modules_that_are_not_converted_stay_in_16_bits():
    skipped = ["model.layers.0.mlp.gate", "model.layers.1.self_attn", "re:.*down_proj"]
    quantization = BLOCK_FP8["quantization_config"] | {"modules_to_not_convert": skipped}
    found = layers_of({"text_config": DENSE, "quantization_config": quantization})
    counts = {(name, layer.dtype): count for name, layer, count in found}
    assert (counts["qkv_proj", "fp8"], counts["qkv_proj", "bf16"]) == (2, 1)
    assert counts["gate_up_proj", "fp8"] == counts["down_proj", "bf16"] == 3


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (DENSE | {"architectures": ["MambaForCausalLM"]}, "", "MambaForCausalLM, is not one"),
        ({"temperature": 0.6}, "", "It names no architecture"),
        (DENSE, ",tp=3", "num_attention_heads is 8, which cannot be divided between 3"),
        (DENSE, ",tp=0", "whole number from 1"),
        (DENSE, ",pt=2", "Unknown option"),
        (DENSE, ",ep=2", "this model has none"),
        (DENSE | BLOCK_FP8, ",tp=8", "cuts through a block"),
        (DENSE | {"hidden_size": "wide"}, "", "hidden_size is 'wide'"),
        (MOE | {"head_dim": None}, "", "no head_dim"),
        (MOE, ",ep=16", "Give another --ep"),
        (DENSE | {"quantization_config": {"quant_method": "awq"}}, "", "awq, is not one"),
        ([DENSE], "", "one JSON object"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused(tmp_path, config, options, message):
    with pytest.raises(TilewrightError, match=message):
        find_suite(f"{write_model(tmp_path, config)}{options}", ReadOptions())


def test_a_config_under_any_name_is_a_suite_weighted_by_launches(tmp_path):
    (path := tmp_path / "tiny.json").write_text(json.dumps(MOE), encoding="utf-16")
    source = find_suite(f"{path},tp=2", ReadOptions(), model=ModelOptions(tp=8, ep=2))
    assert source.name == f"{path},tp=2,ep=2"
    experts = {p.dims["tokens"]: weight for p, weight in source.entries if p.op == "fused_moe"}
    assert experts == dict.fromkeys(USUAL_TOKENS, 3)


def test_a_model_serves_as_a_file_of_shapes_and_an_op_narrows_it(tmp_path):
    weights = dict(read_shapes(Path(f"{write_model(tmp_path, MOE)},tp=2"), ReadOptions()).entries)
    assert weights == served_model(MOE, ModelOptions(tp=2)).weights
    assert [p.dims["tokens"] for p in of_op(weights, "fused_moe")] == list(USUAL_TOKENS)
    with pytest.raises(TilewrightError, match="Its ops: gemm, fused_moe"):
        of_op(weights, "fft")


def test_a_table_with_a_size_called_hidden_size_is_no_model(tmp_path):
    (path := tmp_path / "sizes.jsonl").write_text('{"rows": 8, "hidden_size": 64}\n')
    [(problem, _)] = read_shapes(path, ReadOptions(op="norm", dims=("rows", "hidden_size"))).entries
    assert problem.key == "norm:rows=8:hidden_size=64"


def test_a_log_gives_the_layers_that_have_no_file(tmp_path):
    missing = "WARNING [fused_moe.py:1] Performance might be sub-optimal! Config file not found at"
    names = [
        "E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128, 128]_down.json",
        "N=512,K=7168,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json",
        "E=60,N=88,device_name=.json",
        "E=8,N=64,device_name=NVIDIA_H200,dtype=int4_w4a16.json",
    ]
    (log := tmp_path / "server.log").write_text("".join(f"{missing} /c/{n}\n" for n in names * 2))
    layers, notices = suite_layers(log)
    assert layers == {
        Experts(128, 8, 768, 2048, "fp8", "block"),
        Experts(128, 8, 768, 4096, "fp8", "block"),
        Linear(512, 7168, "fp8", "block"),
    }
    assert "line 3: E=60,N=88 does not say" in notices and "line 4: Weights" in notices
    assert Experts(60, 4, 88, 640) in suite_layers(f"{log},hidden=640,top_k=4")[0]


def test_aiters_moe_table_is_a_suite(tmp_path):
    header = "token;model_dim;inter_dim;expert;topk;act_type;dtype;q_dtype_w;q_type\n"
    row = "16;512;256;8;2;ActivationType.Silu;torch.bfloat16;torch.{};QuantType.{}\n"
    rows = row.format("bfloat16", "No") + row.format("float8_e4m3fnuz", "per_1x128")
    (table := tmp_path / "untuned_fmoe.csv").write_text(header + rows)
    layers = {Experts(8, 2, 256, 512), Experts(8, 2, 256, 512, "fp8", "block")}
    assert suite_layers(table)[0] == layers
    table.write_text(header + rows.replace("256", "x", 1))
    with pytest.raises(TilewrightError, match="line 2: inter_dim is 'x'"):
        suite_layers(table)


@pytest.mark.skipif(not (SHARED / "serving").exists(), reason="needs the shared files")
def test_published_models_equal_the_spec():
    spec, models = (SHARED / "spec/serving.md").read_text(), SHARED / "serving/models"
    rows = re.findall(r"^\| (?:([\w.-]+) \| )?(\d+) \| (\d+,\d+ .*)$", spec, re.M)
    assert len(rows) == 24
    for name, tp, cells in rows:
        [path] = Path(models).glob(f"*{name or 'DeepSeek-V3'}*.json")
        found = {
            (layer.experts, layer.width) if isinstance(layer, Experts) else (layer.n, layer.k)
            for fuse in (False, True)
            for kind, layer, _ in read_model(path, ModelOptions(int(tp), fuse_shared=fuse)).layers
            if kind != "router" and (kind != "lm_head" or not name)
        }
        assert found == {(int(a), int(b)) for a, b in re.findall(r"(\d+),(\d+)", cells)}
