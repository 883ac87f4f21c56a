"""Wrong configs are reported and not picked, and other layouts raise no false alarm."""

import pytest

pytest.importorskip("torch")

import torch
import triton

import tilewright
from tests.tuning import small_kernels as kernels
from tests.tuning.small_kernels import blocks, over


def output(kind, right):
    garbage = torch.tensor([float("nan"), 1e38, -3.0]).repeat(len(right))[: len(right)]
    return {"zeros": 0 * right, "garbage": garbage, "the last answer": right.clone()}[kind]


@pytest.mark.parametrize("before", ["zeros", "garbage", "the last answer"])
@pytest.mark.parametrize("fault", ["values", "nan", "tail", "nothing", "rounding"])
def test_a_fast_wrong_config_loses(gpu, warnings_given, fault, before):
    gpu.cost = lambda arguments: 1 + abs(arguments["BLOCK"] - 32)
    kernel = tilewright.autotune(blocks(32, 64, 128), ["n"])(kernels.faulty)
    x = torch.arange(50.0)
    kernel[over(50)](x, out := output(before, 2 * x), 50, fault)
    torch.testing.assert_close(out, 2 * x, rtol=1e-3, atol=0)
    assert kernel.best_config.kwargs["BLOCK"] == (32 if fault == "rounding" else 64)
    assert len(warnings_given) == (fault != "rounding")
    assert all("BLOCK=32" in warning and "its Out differs" in warning for warning in warnings_given)


@pytest.mark.parametrize("warps", [(4,), (2, 4)])
def test_a_vote_with_no_majority_gives_one_warning(gpu, warnings_given, warps):
    gpu.cost = lambda arguments: arguments["BLOCK"]
    kernel = tilewright.autotune(blocks(32, 64, warps=warps), ["n"])(kernels.faulty)
    for n in (50, 51):
        kernel[over(n)](torch.arange(float(n)), torch.zeros(n), n, "values")
    [warning] = warnings_given
    assert "disagree on Out, and no result has a majority" in warning
    assert "BLOCK=32" in warning and "BLOCK=64" in warning


def test_the_check_can_be_turned_off(gpu, warnings_given):
    gpu.cost = lambda arguments: arguments["BLOCK"]
    for n, checks in [(50, True), (51, False)]:
        kernel = tilewright.autotune(blocks(32, 64, 128), ["n"], check_outputs=checks)(
            kernels.faulty
        )
        kernel[over(n)](torch.arange(float(n)), torch.zeros(n), n, "values")
        assert kernel.best_config.kwargs["BLOCK"] == (64 if checks else 32)
    assert len(warnings_given) == 1


def test_the_interpreter_reports_a_wrong_config(warnings_given):
    kernel = tilewright.autotune(blocks(32, 16, 64), ["n"])(kernels.faulty)
    kernel[over(50)](torch.arange(50), torch.zeros(50, dtype=torch.int64), 50, "values")
    assert kernel.best_config.kwargs["BLOCK"] == 16 and len(warnings_given) == 1


@pytest.mark.parametrize("splits", [(1, 2, 4), (2,)])
def test_partial_sums_raise_no_alarm(gpu, warnings_given, splits):
    """With n = 100 and two splits, blocks of 16, 32 and 64 share out alike, and one of 128 not."""
    gpu.cost = lambda arguments: 1 + 1 / arguments["BLOCK"]
    configs = [triton.Config({"BLOCK": b, "SPLITS": s}) for s in splits for b in (16, 32, 64, 128)]
    kernel = tilewright.autotune(configs, ["n"])(kernels.partial_sums)
    x, parts = torch.rand(100), torch.full((max(splits),), float("nan"))
    kernel[lambda meta: (meta["SPLITS"],)](x, parts, 100)
    torch.testing.assert_close(parts[: kernel.best_config.kwargs["SPLITS"]].sum(), x.sum())
    assert kernel.best_config.kwargs["BLOCK"] == 128 and not warnings_given


@pytest.mark.parametrize(
    "configs", [blocks(32, 64, 128, 256), blocks(32, warps=(2, 4)) + blocks(64)]
)
def test_a_result_for_each_block_raises_no_alarm(gpu, warnings_given, configs):
    kernel = tilewright.autotune(configs, ["n"])(kernels.block_maxima)
    kernel[over(50)](torch.arange(50.0), torch.zeros(2), 50)
    assert len(gpu.timed) == len(configs) and not warnings_given


@pytest.mark.parametrize("cursors", [[True], [False, True]])
def test_no_trial_starts_from_a_counter_that_has_grown(gpu, cursors):
    """It would store out of bounds. The counter may be an argument that earlier calls left out."""
    starts = []

    def note_start(arguments):
        if arguments["Cursor"] is not None:
            starts.append(int(arguments["Cursor"]))

    configs = blocks(32, 64, pre_hook=note_start)
    kernel = tilewright.autotune(configs, ["n"], restore_value=["Cursor"])(kernels.append)
    for has_cursor in cursors:
        cursor = torch.tensor(3, dtype=torch.int32) if has_cursor else None
        kernel[over(50)](torch.arange(50.0), torch.zeros(999), cursor, 50)
    assert set(starts) == {3} and cursor == 53


def test_indices_in_another_order_raise_no_alarm(gpu, warnings_given):
    """`torch.empty` often holds an earlier call's indices, of which some are right by chance."""
    kernel = tilewright.autotune(blocks(32, 64, 128), ["n"])(kernels.indices)
    kernel[over(50)](torch.arange(50) * 3 % 49, 50)
    assert not warnings_given
