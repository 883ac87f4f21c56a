"""Tests the choice of a config for each token count, and the files of vLLM and SGLang."""

import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from tilewright.core import servers
from tilewright.core.serving_layers import USUAL_TOKENS, Experts, Linear
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.exports import EXPORTERS, ExportOptions, FamilyData
from tilewright.exports.server_files import render_layers, tune_layer
from tilewright.learning.family_timings import FamilyTimings
from tilewright.serving.search import LayerSearch

H100, DEVICE = BUILT_IN_TARGETS["h100"], "NVIDIA H100 80GB HBM3"
MOE, LINEAR = Experts(128, 8, 768, 2048, "fp8", "block"), Linear(7168, 2048, "fp8", "block")
FAST = {
    "BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 16,
    "num_warps": 8, "num_stages": 5,
}  # fmt: skip


def default(server, layer, tokens):
    return servers.default_config(server, layer, tokens, H100)


def times_with(server, layer, ratios, entry=FAST):
    """Return times in which `entry` takes these ratios of the default's, by token count."""
    config = servers.to_config(entry, layer, H100)
    return {n: {default(server, layer, n): 100.0, config: 100 * r} for n, r in ratios.items()}


def tuned(server, layer, ratios, entry=FAST):
    times = times_with(server, layer, ratios, entry)
    return tune_layer(server, H100, layer, times, "triton-3.6.0+x", lambda _: True)


def looked_up(text, tokens):
    entries = {int(key): entry for key, entry in json.loads(text).items()}
    return entries[min(entries, key=lambda key: abs(key - tokens))]


@pytest.mark.parametrize(
    ("server", "layer", "device", "name"),
    [
        ("vllm", MOE, "NVIDIA H200 NVL",
         "E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json"),
        ("sglang", MOE, "NVIDIA H200",
         "E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128, 128].json"),
        ("vllm", Experts(8, 2, 3584, 4096), "AMD Instinct MI300X",
         "E=8,N=3584,device_name=AMD_Instinct_MI300X.json"),
        ("vllm", LINEAR, "NVIDIA H200 NVL",
         "N=7168,K=2048,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128,128].json"),
    ],
)  # fmt: skip
def test_a_file_has_the_name_that_the_server_looks_for(server, layer, device, name):
    assert servers.file_name(server, layer, device) == name


def test_the_default_stays_unless_it_is_beaten_by_more_than_noise():
    ranges = tuned("vllm", MOE, {128: 0.9, 256: 0.9, 512: 0.995, 1024: 1.2, 8192: 0.9}).ranges
    is_fast = {n: servers.to_entry(ranges(n)) == FAST for n in range(1, 9000)}
    assert all(is_fast[n] for n in (*range(128, 400), 8192))
    others = (*range(1, 128), *range(512, 8192), 8193)
    assert all(ranges(n) == default("vllm", MOE, n) for n in others)


@pytest.mark.parametrize(
    ("layer", "ratio", "is_fast"), [(MOE, 0.97, False), (MOE, 0.9, True), (LINEAR, 0.97, True)]
)
def test_a_small_gain_is_not_interpolated_while_few_experts_are_in_use(layer, ratio, is_fast):
    ranges = tuned("sglang", layer, {4: ratio, 6: ratio}).ranges
    assert [servers.to_entry(ranges(n)) == FAST for n in (4, 5, 6)] == [True, is_fast, True]


def test_the_nearest_key_gives_every_token_count_its_config():
    rng = random.Random(0)
    for server in servers.SERVER_TITLES:
        layer = tuned(server, MOE, {n: rng.uniform(0.9, 1.05) for n in USUAL_TOKENS})
        [text] = render_layers(server, [layer], [DEVICE]).files.values()
        edges = {max(1, start + step) for start in layer.ranges.starts for step in (-2, -1, 0, 1)}
        for tokens in (*edges, *rng.sample(range(1, 9000), 20)):
            assert looked_up(text, tokens) == servers.to_entry(layer.ranges(tokens))


@pytest.mark.parametrize("change", [{"BLOCK_SIZE_K": 256}, {"waves_per_eu": 2}, {"unknown": 1}])
def test_an_entry_that_would_raise_or_be_wrong_is_never_written(change):
    layer = tuned("sglang", MOE, {64: 0.5}, FAST | change)
    assert layer.ranges == layer.default


def test_the_second_gemms_own_config_goes_into_a_down_file():
    second = FAST | {"BLOCK_SIZE_N": 256, "USE_TMA": True}
    layer = tuned("sglang", MOE, {64: 0.5}, servers.join_entries(FAST, second))
    (name, up), (down_name, down) = render_layers("sglang", [layer], [DEVICE]).files.items()
    assert name.startswith("configs/triton_3_6_0/E=128") and down_name == f"{name[:-5]}_down.json"
    assert (looked_up(up, 64), looked_up(down, 64)) == (FAST, second)
    assert looked_up(up, 65) == looked_up(down, 65) != FAST


def test_two_models_that_share_a_name_are_reported_and_get_their_own_folders():
    small, large = (Experts(128, 8, 384, hidden) for hidden in (2048, 4096))
    layers = [tuned("vllm", small, {64: 0.9, 128: 0.9}), tuned("vllm", large, {64: 0.9, 128: 1.1})]
    rendered = render_layers("vllm", layers, [DEVICE], served=[small])
    name = servers.file_name("vllm", small, DEVICE)
    assert f"2 layers share the name {name}" in rendered.summaries[0]
    assert [looked_up(rendered.files[name], n) == FAST for n in (64, 128)] == [True, False]
    assert looked_up(rendered.files[f"hidden=2048/{name}"], 128) == FAST
    assert rendered.install_steps[-1] == 'export VLLM_TUNED_CONFIG_FOLDER="$out/hidden=2048"'


def export(server, family, rows, wrong=(), **options):
    def frame(rows):
        columns = {"age": int, "version": str, "problem": str, "config": str, "time_us": float}
        return pl.DataFrame(rows, columns, orient="row")

    failures = frame(wrong).with_columns(status=pl.lit("wrong"))
    timings = FamilyTimings("fused_moe", family, frame(rows), frame([]), failures)
    policy_set = SimpleNamespace(target=H100, family=family, policies={}, library_inputs={})
    data = FamilyData(timings, {}, [DEVICE])
    return EXPORTERS[server].render([policy_set], lambda _: data, ExportOptions(**options))


def rows_of(age, ratio, server="vllm"):
    timed = times_with(server, MOE, {64: ratio})[64].items()
    return [(age, f"v{age}", MOE.problem(64).key, config.key, us) for config, us in timed]


def test_an_export_uses_the_newest_version_and_no_config_that_was_ever_wrong():
    def is_fast(rows, **options):
        [text] = export("vllm", "vllm_moe", rows, **options).files.values()
        return looked_up(text, 64) == FAST

    assert is_fast(rows_of(0, 0.9) + rows_of(1, 1.1))
    assert not is_fast(rows_of(0, 1.1) + rows_of(1, 0.5))
    wrong = 0, "v0", MOE.problem(7).key, servers.to_config(FAST, MOE, H100).key, None
    assert not is_fast(rows_of(0, 0.9), wrong=[wrong])


def test_an_export_says_what_its_timings_do_not_show():
    rendered = export("vllm", "vllm_moe", rows_of(0, 0.9)[1:])
    assert not rendered.files and "default was never timed" in rendered.summaries[0]
    rendered = export("sglang", "mine", rows_of(0, 0.9, "sglang"), device_name="NVIDIA H800")
    assert "not known to be SGLang's own kernel" in rendered.summaries[0]
    assert "device_name=NVIDIA_H800," in next(iter(rendered.files))


@pytest.mark.skipif("SERVER_WHEELS" not in os.environ, reason="needs both unpacked wheels")
@pytest.mark.parametrize("server", servers.SERVER_TITLES)
@pytest.mark.parametrize(
    "layer",
    [MOE, LINEAR, *(Experts(8, 2, 64, 256, *kind) for kind in
                    (["bf16"], ["fp8", "tensor"], ["fp8", "rowwise"], ["fp8", "block", 64]))],
    ids=str,
)  # fmt: skip
def test_the_real_server_has_our_default_and_loads_our_file(server, layer, tmp_path, monkeypatch):
    from tilewright.gpu_runner.server_kernels.installation import Installation

    installation = Installation.find(server, Path(os.environ["SERVER_WHEELS"]))
    entry = FAST | {"BLOCK_SIZE_K": 64}
    if server == "sglang" and isinstance(layer, Experts):
        entry = servers.join_entries(entry, entry | {"USE_TMA": True})
    ours = tuned(server, layer, {n: 0.9 if n % 3 else 1.1 for n in USUAL_TOKENS}, entry)
    device = f"NVIDIA {tmp_path.name}"  # a new name, since the servers cache their files
    is_linear = isinstance(layer, Linear)
    for name, text in render_layers(server, [ours], [device]).files.items():
        path = tmp_path / ("configs" * is_linear) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv(servers.FOLDER_VARIABLES[server], str(tmp_path))
    installation.chosen_config(layer, 1, H100, device, path)  # loads the kernel
    # A linear layer's file is looked for beside the source, which is not ours to write to.
    with installation.driver(H100, device, dry=True).linear.replacing(__file__=tmp_path / "x.py"):
        for tokens in (*range(1, 140), *range(140, 9000, 83), 256, 257, 512, 513):
            choices = (
                installation.chosen_config(layer, tokens, H100, d, None) for d in (None, device)
            )
            assert [*choices] == [ours.default(tokens), ours.ranges(tokens)]
    assert ours.ranges != ours.default


@pytest.mark.parametrize(("spread", "is_chosen"), [(0.001, True), (0.02, False)])
def test_a_gain_must_exceed_the_noise_that_repeats_show(spread, is_chosen):
    times = times_with("vllm", MOE, {64: 0.992})
    rows = [
        {"problem": MOE.problem(64).key, "family": "f", "config": config.key, "status": "ok",
         "time_us": us * (1 + step * spread)}
        for config, us in times[64].items()
        for step in (-1, 0, 1)
    ]  # fmt: skip
    noise = LayerSearch(None, H100, None, rows).noise(MOE)
    layer = tune_layer("vllm", H100, MOE, times, "", lambda _: True, noise=noise)
    assert (servers.to_entry(layer.ranges(64)) == FAST) == is_chosen
