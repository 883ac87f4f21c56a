"""`tilewright.tune`, and the family of a module. The one whole run is on a pretended GPU."""

import json
import os
import pickle
import statistics
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

import torch

import tilewright
from tests.tuning import pretended_device
from tests.tuning import small_kernels as kernels
from tests.tuning.pretended_device import made_up_us
from tilewright.core.instances import Config
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.autotuned.calls import other_dims
from tilewright.gpu_runner.autotuned.function import TorchFunction
from tilewright.gpu_runner.autotuned.harness import check_configs
from tilewright.gpu_runner.autotuned.outputs import relative_error, tolerance_for
from tilewright.gpu_runner.autotuned.pickling import dumps
from tilewright.gpu_runner.autotuned.survey import draw_sizes
from tilewright.policy.policy_file import KernelIdentity
from tilewright.tuning import cache, interpreter_check, session, tune, warm_start
from tilewright.tuning.fingerprint import code_fingerprint
from tilewright.tuning.tuned_policy import _find_product


def test_a_function_is_tuned_past_a_wrong_and_a_crashing_config(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # for the children
    knobs = SimpleNamespace(runtime=SimpleNamespace(interpret=False))
    monkeypatch.setattr(tune, "triton", SimpleNamespace(knobs=knobs))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(session, "TorchBackend", pretended_device.Backend)
    monkeypatch.setattr(session, "gpu_identities", pretended_device.identities)
    monkeypatch.setattr(session, "start_compilers", lambda _: None)
    monkeypatch.setattr(session.TorchProvider, "jobs", lambda *_: [])
    monkeypatch.setattr(session.TorchProvider, "prepare", lambda *_: None)
    good = kernels.blocks(8, 16, 32, 64, 128)
    configs = [*good, *kernels.blocks(32, warps=(1, 2))]
    kernel = tilewright.autotune(configs, ["n"], policy=tmp_path / "double.json")(kernels.double)

    def run(x):
        out = torch.empty_like(x)
        kernel[kernels.over(len(x))](x, out, len(x))
        if kernel.best_config.num_warps == 2 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()  # only once, since each new process costs seconds
            os.abort()
        return out + (kernel.best_config.num_warps == 1)

    policy = tilewright.tune(
        run,
        lambda pairs: [torch.rand(2 * pairs)],
        {"pairs": (16, 128)},
        lambda x: 2 * x,
        budget=200,
        out="double.json",
    )

    [journal] = tmp_path.glob("cache/autotune/h100/*.jsonl")
    rows = list(map(json.loads, journal.read_text().splitlines()))
    statuses = {(row["config"]["num_warps"], row["status"]) for row in rows}
    assert statuses - {(2, "ok")} == {(4, "ok"), (1, "wrong"), (2, "crashed")} and len(rows) <= 200
    assert sum(row["config"]["num_warps"] == 2 for row in rows) <= 3
    assert policy.dims == ("pairs",) and policy.efficiency > 0.9
    picks = {pairs: policy.select(pairs=pairs) for pairs in range(17, 128, 5)}
    assert {pick["num_warps"] for pick in picks.values()} == {4}
    efficiencies = [
        min(made_up_us(2 * pairs, config.kwargs["BLOCK"]) for config in good)
        / made_up_us(2 * pairs, pick["BLOCK"])
        for pairs, pick in picks.items()
    ]
    assert statistics.geometric_mean(efficiencies) > 0.95
    # The decorator launches the same pick from the file, and times nothing.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert kernels.run_double(kernel, 2 * 107) == picks[107]["BLOCK"] and not gpu.timed
    assert tilewright.load_policy(policy.path).select(n=2 * 107) == picks[107]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "needs a GPU.*TRITON_INTERPRET=1"),
        ({"run": kernels.double}, "run must be"),
        ({"reference": 3}, "reference must be a function"),
        ({"budget": 0}, "budget must be"),
        ({"sizes": {"m": (1, 9)}}, r"inputs\(n\) cannot take the sizes m"),
        ({"sizes": {"n": (9, 1)}}, "n has no size from 9 to 1"),
        ({"sizes": [8, 16]}, "Give sizes by name"),
        ({"where": lambda n: n > 9}, "where keeps none"),
        ({"where": lambda n: n / 0}, "where raised ZeroDivisionError"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(changes, message, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    arguments = {"run": print, "inputs": lambda n: [], "sizes": {"n": (1, 9)}}
    with pytest.raises(tilewright.TilewrightError, match=message):
        tilewright.tune(**arguments | changes)


def test_choices_that_are_no_sizes_reach_inputs_as_they_are():
    dtypes = [torch.float16, torch.float32]
    drawn = draw_sizes({"n": (1, 999), "dtype": dtypes}, 20, where=lambda n, dtype: n % 2)
    assert len(drawn) == 20 and all(sizes["n"] % 2 for sizes in drawn)
    assert {sizes["dtype"] for sizes in drawn} == {*dtypes}


def test_the_interpreter_gets_the_smallest_sizes_and_the_largest_quick_ones(monkeypatch):
    ran = []
    clock = SimpleNamespace(monotonic=lambda: sum(sizes["n"] for sizes in ran) / 1000)
    monkeypatch.setattr(interpreter_check, "time", clock)
    size_sets = [{"n": n} for n in range(999, 0, -1)]
    assert interpreter_check.affordable_sizes(size_sets, ran.append) == [{"n": 1}, {"n": 243}]


@pytest.mark.parametrize(("scales", "is_in_doubt"), [((2, 3), True), ((2, 3, 2), False)])
def test_a_vote_with_no_majority_says_that_the_loser_may_be_right(scales, is_in_doubt):
    function = TorchFunction(lambda _: [torch.ones(4)], lambda config, x: config.axes["scale"] * x)
    configs = [Config.of({"scale": scale, "n": n}) for n, scale in enumerate(scales)]
    first, second, *_ = check_configs(lambda: function, None, configs)
    assert (first.status, second.status) == ("ok", "wrong")
    assert ("No result has a majority" in second.reason) == is_in_doubt


@pytest.mark.parametrize(("format_version", "count"), [(1, 1), (99, 0)])
def test_a_prior_takes_no_rows_of_a_newer_format(warnings_given, format_version, count):
    kernel, h100 = KernelIdentity("double.kernel", "", "", ()), BUILT_IN_TARGETS["h100"]
    row = {
        "format": "tilewright-results", "format_version": format_version, "version": "old",
        "problem": "double.kernel:n=64", "config": {"BLOCK": 16}, "status": "ok", "time_us": 2.0,
    }  # fmt: skip
    cache.append_rows(cache.function_journal(kernel, h100), [row])
    assert len([*warm_start._timings(kernel, ["n"], h100, "new")]) == count


def script(text):
    exec(text, scope := {"__name__": "__main__"})
    return scope["run"]


def test_a_script_s_function_is_copied_with_what_it_reads():
    run = script("SCALE = 3\ndef helper(x): return SCALE * x\ndef run(x): return helper(x) + 1")
    assert pickle.loads(dumps(run))(2) == 7


def test_only_a_change_of_code_or_constants_starts_a_run_afresh():
    text = "OPTIONS = {'scale': 3}\ndef run(x): return OPTIONS['scale'] * x"
    changed = [f"# a comment\n\n{text}", text.replace("3", "4"), text.replace("*", "+")]
    first = code_fingerprint(script(text))
    assert [code_fingerprint(script(each)) == first for each in changed] == [True, False, False]


def test_a_chance_product_of_two_sizes_leaves_no_dimension_unexplained():
    assert other_dims((4, 16, 64), [4, 16, 64]) == 1
    assert other_dims((3, 4, 16, 64), [64, 64]) == 3


def test_quantised_bytes_may_round_the_other_way_but_indices_and_masks_may_not():
    def passes(found, expected, dtype):
        error = relative_error(*(torch.tensor(each, dtype=dtype) for each in (found, expected)))
        return error <= tolerance_for(torch.empty(0))

    assert passes([127, 5], [127, 4], torch.int8)
    assert not passes([127, 6], [127, 4], torch.int8)
    assert not passes([1, 1], [1, 0], torch.int8)
    assert not passes([9999, 5], [9999, 4], torch.int64)


def test_select_works_out_a_block_that_is_the_next_power_of_two():
    pairs = [({"BLOCK": block}, {"m": 7, "n": n}) for n, block in [(1, 1), (768, 1024), (64, 64)]]
    assert _find_product("BLOCK", ["m", "n"], pairs).size({"m": 3, "n": 4097}) == 8192
