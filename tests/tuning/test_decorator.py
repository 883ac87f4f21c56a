"""The decorator's cache, settings and policy files, on a pretended GPU."""

import gc
import json
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
import triton
from triton.runtime.errors import OutOfResources

import tilewright
from tests.tuning import small_kernels as kernels
from tests.tuning.small_kernels import blocks, run_double
from tilewright import tune_cli
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.formats.journal import read_journal
from tilewright.gpu_runner.autotuned.calls import describe_call
from tilewright.policy.policy_file import read_policy_file, update_policy_file
from tilewright.tuning import autotuner, device, program, settings

CONFIGS = blocks(16, 32, 64, 128)
FILE = Path("tilewright-policy.json")
JOURNAL = Path("cache/autotune/h100/tests.tuning.small_kernels.double.jsonl")


def new_kernel(configs=CONFIGS, key=("n",), **options):
    """Return the kernel as a new process would have it."""
    return tilewright.autotune(configs, list(key), **options)(kernels.double)


def tune_command(monkeypatch, work):
    """Run `tilewright tune`, with `work` in this process as the program."""

    def run(_, environment):
        with monkeypatch.context() as patch:
            patch.setenv(settings.PROGRAM_LOG, environment[settings.PROGRAM_LOG])
            work()
        return 0

    monkeypatch.setattr(program, "_run", run)
    assert tune_cli.main(["--", "train"]) == 0


@pytest.fixture
def policy_file(gpu, monkeypatch, tmp_path):
    """A policy from one size, 128, with an empty cache."""
    tune_command(monkeypatch, lambda: run_double(new_kernel(), 128))
    monkeypatch.setenv(settings.CACHE, str(tmp_path / "another cache"))
    gpu.timed.clear()


def test_later_sizes_time_a_shortlist_and_the_next_process_nothing(gpu):
    configs = blocks(32, 64, 128, 256, 512, warps=(1, 2, 4, 8))
    kernel = new_kernel(configs)
    assert (run_double(kernel, 128), len(gpu.timed)) == (32, 20)
    assert (run_double(kernel, 256), kernel.best_config.num_warps) == (64, 4)
    assert len(gpu.timed) == 31
    assert (run_double(new_kernel(configs), 256), len(gpu.timed)) == (64, 31)


def test_a_do_bench_that_wraps_the_default_gets_the_runners_method(gpu):
    def do_bench(launch, quantiles):
        return triton.runtime.driver.active.get_benchmarker()(launch, quantiles=quantiles)

    assert run_double(new_kernel(do_bench=do_bench), 256) == 64 and len(gpu.timed) == 4
    assert set(read_journal(JOURNAL).frame["method"]) == {"cold"}
    assert triton.runtime.driver.active.get_benchmarker is None


def test_an_added_config_is_tried(gpu):
    assert [run_double(new_kernel(c), 256) for c in (CONFIGS[:2], CONFIGS[:3])] == [32, 64]


def test_the_journal_imports_and_the_counts_add_up(gpu):
    for calls in (2, 3):
        kernel = new_kernel()
        for _ in range(calls):
            run_double(kernel, 64)
        autotuner.launcher_of(kernel).save_call_counts()
    rows, key = read_journal(JOURNAL).frame, "tests.tuning.small_kernels.double:dtype=fp32:n=64"
    assert rows["problem"].to_list() == [key] * 4 and rows["fault"].is_null().all()
    assert rows["programs"].to_list() == [4, 2, 1, 1]
    assert JOURNAL.with_suffix(".calls.csv").read_text() == f"problem,count\n{key},5\n"


def test_a_size_outside_the_key_is_learned_and_a_counter_is_not(gpu):
    kernel = new_kernel(key=())
    assert [run_double(kernel, n, counter=1) for n in (64, 500, 512)] == [16, 128, 128]
    assert len(gpu.timed) == 8
    assert {run_double(kernel, 64, counter=1000 + step) for step in range(40)} == {16}
    assert len(gpu.timed) == 10  # the winner, once for each power of two
    assert len(autotuner.launcher_of(kernel)._launches) == 5


def test_a_counter_that_moves_the_time_is_tuned_for(gpu):
    gpu.cost = lambda a: a["counter"] * (1 + abs(math.log2(a["BLOCK"] / a["counter"])))
    kernel = new_kernel(key=())
    assert [run_double(kernel, 60, counter=count) for count in (16, 128)] == [16, 128]


def test_a_dimension_that_no_integer_gives_is_a_size(gpu):
    gpu.cost = lambda a: 1 + abs(a["BLOCK"] - 16 * len(a["X"]))
    kernel = new_kernel()
    for batch in (1, 4):
        kernel[(1,)](torch.ones(batch, 16), torch.ones(batch, 16), 16)
        assert kernel.best_config.kwargs["BLOCK"] == 16 * batch


@pytest.mark.parametrize("damage", [b"\0\xff{", b'[]\n{"problem": 3}\n{"format": "tilewright-res'])
def test_a_damaged_journal_loses_only_the_damage(gpu, damage):
    run_double(new_kernel(), 64)
    JOURNAL.write_bytes(JOURNAL.read_bytes() + damage)
    run_double(new_kernel(), 128)
    assert [run_double(new_kernel(), n) for n in (64, 128)] == [16, 32] and len(gpu.timed) == 8


def test_a_cache_that_cannot_be_written_gives_one_warning(gpu, warnings_given, monkeypatch):
    Path("cache").touch()
    tune_command(monkeypatch, lambda: [run_double(new_kernel(), 128) for _ in range(2)])
    assert len(warnings_given) == 1 and "cannot write" in warnings_given[0]
    assert tilewright.load_policy(FILE).select(n=128)["BLOCK"] == 32


def test_forbidden_timing_guesses_from_the_cache(gpu, warnings_given, monkeypatch):
    assert run_double(new_kernel(timing="never"), 256) == 16 and "no policy" in warnings_given[0]
    run_double(new_kernel(), 256)
    monkeypatch.setenv(settings.TIMING, "Never")
    assert run_double(new_kernel(timing="always"), 300) == 64 and len(gpu.timed) == 4


def test_nothing_is_timed_during_capture_but_afterwards(gpu, monkeypatch):
    kernel = new_kernel()
    with monkeypatch.context() as patch:
        patch.setattr(device, "is_capturing", lambda: True)
        assert run_double(kernel, 256) == 16 and not gpu.timed
    assert run_double(kernel, 256) == 64


def test_threads_that_meet_one_size_time_it_once(gpu, monkeypatch):
    monkeypatch.setattr(kernels.double, "run", lambda *_, **__: None)  # it is not thread-safe
    kernel, x = new_kernel(), torch.ones(1)

    def pick(n):
        kernel[(1,)](x, x, n)
        return kernel.best_config.kwargs["BLOCK"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(pick, [64, 256] * 8)) == [16, 64] * 8
    assert len(gpu.timed) == 8


def test_a_view_of_a_buffer_that_is_too_large_to_copy_is_tuned(gpu, warnings_given, monkeypatch):
    def refuse(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 40 GiB.")

    monkeypatch.setattr(torch.UntypedStorage, "clone", refuse)
    kernel, buffer = tilewright.autotune(CONFIGS, ["n"])(kernels.accumulate), torch.ones(300)
    kernel[kernels.over(128)](buffer[:128], buffer[128:256], 128, 1)
    assert buffer.tolist() == [1] * 128 + [2] * 128 + [1] * 44
    assert kernel.best_config.kwargs["BLOCK"] == 32 and not warnings_given


def test_the_copies_are_freed_at_once(gpu, monkeypatch):
    monkeypatch.setattr(kernels.double, "run", lambda *_, **__: None)  # it has cycles of its own
    gc.disable()
    try:
        new_kernel()[(1,)](torch.ones(4), torch.ones(4), 4)
        copy = weakref.ref(gpu.timed[0]["Out"])
        gpu.timed.clear()
        assert copy() is None
    finally:
        gc.enable()


def test_kernels_of_one_name_each_get_an_entry(gpu, warnings_given, monkeypatch):
    def work():
        return [run_double(new_kernel(configs), 256) for configs in (CONFIGS[:2], CONFIGS[2:])]

    tune_command(monkeypatch, work)
    monkeypatch.setenv(settings.CACHE, "another cache")
    assert work() == [32, 64] and len(gpu.timed) == 4 and not warnings_given


def test_ranks_adopt_the_first_pick(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv(settings.SYNC_RANKS, "1")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        assert run_double(new_kernel(), 256) == 64
        monkeypatch.setenv(settings.CACHE, str(tmp_path / "another host"))
        gpu.cost = lambda arguments: arguments["BLOCK"]
        assert run_double(new_kernel(), 256) == 64 and len(gpu.timed) == 8
    finally:
        torch.distributed.destroy_process_group()


def test_the_command_writes_a_policy_and_a_table(gpu, monkeypatch, capsys):
    kernel = new_kernel()
    tune_command(monkeypatch, lambda: [run_double(kernel, n) for n in (64, 64, 256)])
    assert capsys.readouterr().out.split()[-4:] == [JOURNAL.stem, "2", "8", "1.18x"]
    policy = tilewright.load_policy(FILE)
    assert [policy.select(n=n)["BLOCK"] for n in (64, 256)] == [16, 64]


def test_a_policy_times_nothing_unless_asked_or_far_outside(policy_file, gpu, warnings_given):
    assert run_double(new_kernel(), 256) == 32 and not gpu.timed
    assert run_double(new_kernel(timing="always"), 256) == 64
    assert run_double(new_kernel(), 520) == 128 and not warnings_given


def test_later_sizes_of_a_policy_are_described_as_the_first_is(policy_file, gpu):
    kernel = new_kernel(key=("n", "counter"))
    launcher = autotuner.launcher_of(kernel)
    for n, counter in [(128, 1), (64, 7), (100, 9), (128, 0), (64, None), (128, None)]:
        arguments = {"X": torch.ones(2, n), "Out": (x := torch.ones(n)), "n": n, "counter": counter}
        kernel[(1,)](**arguments)
        assert [*launcher._launches.values()][-1].call == describe_call(kernel, arguments)
        assert [*kernel.cache][-1] == (n, counter, "torch.float32", "torch.float32")
    kernel.cache[90, 1, "torch.float32", "torch.float32"] = CONFIGS[0]
    kernel[(1,)](X=x, Out=x.clone(), n=90, counter=1)
    assert kernel.best_config is CONFIGS[0] and len(launcher._forms) == 2 and not gpu.timed
    kernel[(1,)](X=x, Out=x.clone(), n=16, counter=1)  # far outside
    assert gpu.timed


def test_a_policy_keeps_within_what_pruning_allows(policy_file, gpu):
    def prune(configs, arguments, **_):
        return [config for config in configs if config.kwargs["BLOCK"] >= arguments["n"] // 4]

    kernel = new_kernel(key=(), prune_configs_by={"early_config_prune": prune})
    assert [run_double(kernel, n) for n in (129, 256)] == [32, 64] and not gpu.timed


def test_a_pick_that_does_not_fit_gives_way(policy_file, monkeypatch):
    def run(*args, BLOCK, launch=kernels.double.run, **kwargs):
        if BLOCK in too_big:
            raise OutOfResources(BLOCK, 1, "shared memory")
        launch(*args, BLOCK=BLOCK, **kwargs)

    monkeypatch.setattr(kernels.double, "run", run)
    too_big = (16, 32)
    assert run_double(new_kernel(), 128) == 64
    too_big = (16, 32, 64, 128)
    with pytest.raises(OutOfResources, match="Required: 32"):
        run_double(new_kernel(), 128)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"source": "0" * 16}, "source has changed"),
        ({"triton": "3.1.0"}, "Triton 3.1.0"),
        ({"configs": ()}, "configs have changed"),
        ({}, "tuned on h100, not gfx942"),
    ],
)
def test_a_stale_or_foreign_entry_is_a_guess(policy_file, gpu, warnings_given, change, reason):
    [entry] = read_policy_file(FILE)
    update_policy_file(FILE, [entry._replace(kernel=replace(entry.kernel, **change))])
    gpu.target = gpu.target if change else BUILT_IN_TARGETS["gfx942"]
    assert run_double(new_kernel(timing="never"), 256) == 32
    assert run_double(new_kernel(), 256) == 64
    assert len(warnings_given) == 1 and reason in warnings_given[0]


def test_each_device_has_its_own_entry(policy_file, gpu, monkeypatch):
    gpu.target, gpu.cost = BUILT_IN_TARGETS["gfx942"], lambda arguments: arguments["BLOCK"]
    tune_command(monkeypatch, lambda: run_double(new_kernel(), 128))
    picks = [tilewright.load_policy(FILE, target=t).select(n=128) for t in ("h100", "gfx942")]
    assert [pick["BLOCK"] for pick in picks] == [32, 16]


@pytest.mark.parametrize("key", ["leaves", "kernel", "configs", "ranges", "format_version", None])
def test_a_damaged_policy_file_is_passed_over_and_kept(policy_file, warnings_given, key):
    def damage(entry):
        return {name: 7 if name == key else value for name, value in entry.items()}

    text = json.dumps(json.loads(FILE.read_text(), object_hook=damage))
    FILE.write_text(text := text if key else text[:99])
    assert run_double(new_kernel(), 256) == 64 and len(warnings_given) == 1
    assert tune_cli.main(["--", "train"]) == 1 and FILE.read_text() == text


def test_patch_adopts_old_kernels_and_subclasses(policy_file, gpu, patch):
    base = triton.runtime.Autotuner

    class Delegating(base):
        def run(self, *args, **kwargs):
            self.was_run = True
            return super().run(*args, **kwargs)

    def with_own_loop():
        class OwnLoop(base):
            def run(self, *args, **kwargs):
                return [self._bench(*args, config=c, **kwargs) for c in self.prune_configs(kwargs)]

        return OwnLoop

    kinds = [base, Delegating, with_own_loop()]
    old = [kind(kernels.double, kernels.double.arg_names, CONFIGS, ["n"], [], []) for kind in kinds]
    patch()
    new = with_own_loop()(kernels.double, kernels.double.arg_names, CONFIGS, ["n"], [], [])
    assert [run_double(kernel, 128) for kernel in (*old, new)] == [32] * 4
    assert old[1].was_run and not gpu.timed
