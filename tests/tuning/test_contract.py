"""`tilewright.autotune` beside `triton.autotune`, in the interpreter."""

import inspect
import threading

import pytest

pytest.importorskip("torch")

import torch
import triton
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor

import tilewright
from tests.tuning import small_kernels as kernels
from tests.tuning.small_kernels import blocks, over, run_double

pytestmark = pytest.mark.usefixtures("warnings_given")


@pytest.fixture(params=["triton", "tilewright"])
def autotune(request):
    return triton.autotune if request.param == "triton" else tilewright.autotune


class Bench:
    """A `do_bench` that gives these milliseconds in turn, or raises one that is an error."""

    def __init__(self, *results):
        self.results, self.calls = results, 0

    def __call__(self, launch, quantiles):
        assert quantiles == (0.5, 0.2, 0.8)
        result, self.calls = self.results[self.calls % len(self.results)], self.calls + 1
        if isinstance(result, Exception):
            raise result
        launch(), launch()
        return [result] * 3


def test_tritons_parameters_come_first_with_their_defaults():
    ours, theirs = (inspect.signature(m.autotune).parameters.values() for m in (tilewright, triton))
    pairs = [[(p.name, p.default) for p in parameters] for parameters in (ours, theirs)]
    assert pairs[0][: len(pairs[1])] == pairs[1]


def test_the_fastest_wins_and_the_earlier_on_a_tie(autotune):
    bench, configs = Bench(3.0, 1.0, 1.0), blocks(16, 32, 64)
    kernel = autotune(configs, ["n"], do_bench=bench)(kernels.double)
    assert isinstance(kernel, triton.runtime.Autotuner) and not hasattr(kernel, "best_config")
    assert [run_double(kernel, 40), run_double(kernel, 40), bench.calls] == [32, 32, 3]
    assert kernel.cache == {(40, "torch.float32", "torch.float32"): configs[1]}
    assert [kernel.configs_timings[config][0] for config in configs] == [3, 1, 1]
    assert kernel.bench_time > 0 and kernel.keys == ["n"] and kernel.fn is kernels.double
    assert (run_double(kernel, 41), bench.calls) == (32, 6)


def test_a_user_may_change_the_cache_and_the_configs(autotune):
    bench, configs = Bench(1.0, 2.0), blocks(16, 32)
    kernel = autotune(configs, ["n"], do_bench=bench)(kernels.double)
    run_double(kernel, 40)
    kernel.cache[40, "torch.float32", "torch.float32"] = blocks(64)[0]
    assert run_double(kernel, 40) == 64
    kernel.cache.clear()
    assert (run_double(kernel, 40), bench.calls) == (16, 4)
    kernel.configs = blocks(128)
    assert (run_double(kernel, 40), bench.calls) == (128, 4)


def test_one_config_or_none_is_neither_pruned_nor_timed(autotune):
    options = {"do_bench": pytest.fail, "prune_configs_by": {"early_config_prune": pytest.fail}}
    assert run_double(autotune(blocks(16), ["n"], **options)(kernels.double), 20) == 16
    kernel, out = autotune([], ["n"], **options)(kernels.double), torch.empty(4)
    kernel[(1,)](torch.ones(4), out, 4, BLOCK=4)
    assert out.tolist() == [2] * 4 and kernel.best_config.num_warps == 4


def test_pruning_sees_the_call_and_limits_the_trials(autotune):
    seen, bench = [], Bench(1.0, 2.0)

    def prune(configs, positional, **keywords):
        seen.append((list(positional), sorted(keywords)))
        return [config for config in configs if config.kwargs["BLOCK"] <= positional["n"]]

    pruning = {"early_config_prune": prune, "perf_model": lambda BLOCK, **_: -BLOCK, "top_k": 2}
    kernel = autotune(blocks(8, 16, 32, 64), ["n"], pruning, do_bench=bench)(kernels.double)
    assert [run_double(kernel, 40, counter=1), run_double(kernel, 40, counter=1)] == [32, 32]
    assert seen == [(["X", "Out", "n"], ["counter", "grid", "warmup"])] and bench.calls == 2
    with pytest.raises(triton.runtime.errors.AutotunerError):
        run_double(kernel, 4)


def test_a_tuned_name_in_the_call_is_refused(autotune):
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        run_double(autotune(blocks(16, 32), [], do_bench=Bench(1.0))(kernels.double), 8, BLOCK=8)


def test_only_failures_to_fit_are_passed_over(autotune):
    def tuned(*results):
        return run_double(autotune(blocks(16, 32), [], do_bench=Bench(*results))(kernels.double), 9)

    too_big = OutOfResources(2, 1, "shared memory")
    assert (tuned(too_big, 5.0), tuned(too_big)) == (32, 16)
    with pytest.raises(ZeroDivisionError):
        tuned(1.0, ZeroDivisionError())


def test_reset_to_zero_applies_only_when_tuning(autotune):
    options = {"reset_to_zero": ["Total"], "do_bench": Bench(1.0)}
    kernel = autotune(blocks(8, 16), ["n"], **options)(kernels.accumulate)
    total = torch.full((10,), 5.0)
    for expected in (1, 2):
        kernel[over(10)](torch.ones(10), total, 10, 1)
        assert total.tolist() == [expected] * 10


def test_hooks_surround_each_trial_and_the_configs_precedes_each_launch(autotune):
    events = []
    kernel = autotune(
        blocks(16, 32, pre_hook=lambda arguments: events.append(arguments["BLOCK"])),
        ["n"],
        pre_hook=lambda arguments, reset_only=False: events.append(("pre", reset_only)),
        post_hook=lambda arguments, exception: events.append(("post", exception)),
        do_bench=Bench(2.0, 1.0),
    )(kernels.double)
    run_double(kernel, 20), run_double(kernel, 20)
    assert events[-3:] == [("pre", True), 32, 32]
    trials = {tuple(events[start : start + 3]) for start in range(0, len(events) - 3, 3)}
    assert trials == {(block, ("pre", False), ("post", None)) for block in (16, 32)}


def test_heuristics_work_outside_and_inside(autotune):
    inner = triton.heuristics({"counter": lambda a: a["BLOCK"]})(kernels.double)
    tuned = autotune(blocks(16, 32), ["n"], do_bench=Bench(2.0, 1.0))(inner)
    kernel, out = triton.heuristics({"n": lambda a: len(a["X"])})(tuned), torch.empty(20)
    kernel[over(20)](torch.ones(20), out)
    assert out.tolist() == [2] * 20 and next(iter(tuned.cache))[0] == 20


def test_a_configs_hook_may_reshape_descriptors(autotune):
    def reshape(arguments):
        for name in ("source", "target"):
            arguments[name].block_shape = [arguments["BLOCK"]]

    configs = blocks(16, 32, pre_hook=reshape)
    kernel = autotune(configs, [], do_bench=Bench(2.0, 1.0))(kernels.copy_tiles)
    tensors = torch.ones(64), torch.ones(64)
    kernel[over(64)](*(TensorDescriptor.from_tensor(tensor, [4]) for tensor in tensors))
    assert list(kernel.cache) == [()]
    # Triton's trials run on the real tensors.
    assert tensors[1].tolist() == [2 if autotune is tilewright.autotune else 6] * 64


@pytest.mark.parametrize("do_bench", [None, Bench(2.0, 1.0)])
def test_aliased_and_strided_tensors_end_as_after_one_launch(do_bench):
    kernel = tilewright.autotune(blocks(8, 16), ["n"], do_bench=do_bench)(kernels.accumulate)
    whole = torch.arange(30.0).requires_grad_()
    expected, view = whole.detach().clone(), whole[1::3]
    expected[1::3] *= 2
    kernel[over(10)](view, view, 10, 3)
    assert torch.equal(whole, expected)


def test_the_interpreter_stores_nothing(tmp_path):
    for do_bench in (None, Bench(1.0)):
        run_double(tilewright.autotune(blocks(8, 16), ["n"], do_bench=do_bench)(kernels.double), 9)
    assert not list(tmp_path.iterdir())


def test_each_thread_reads_its_own_best_config():
    kernel = tilewright.autotune(blocks(8, 16), ["n"], do_bench=Bench(1, 2, 2, 1))(kernels.double)
    assert run_double(kernel, 9) == 8
    (thread := threading.Thread(target=run_double, args=(kernel, 10))).start()
    thread.join()
    assert kernel.best_config.kwargs["BLOCK"] == 8
    assert [config.kwargs["BLOCK"] for config in kernel.cache.values()] == [8, 16]


def test_an_unknown_timing_mode_is_named(monkeypatch):
    with pytest.raises(tilewright.TilewrightError, match="timing is 'off'"):
        tilewright.autotune(blocks(8, 16), [], timing="off")
