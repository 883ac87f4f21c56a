"""The rows of `benchmarks.gpu.autotune` for one sample kernel."""

import json
import os
import random
import statistics
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
import triton

import tilewright
from benchmarks.gpu.autotune import Row
from benchmarks.gpu.tune import Times, efficiency, fresh_sizes, load_sample, sweep, tune_sample
from tilewright.core.instances import Config
from tilewright.core.log import log_to_stderr
from tilewright.gpu_runner.autotuned.configs import to_config
from tilewright.gpu_runner.autotuned.survey import SizeSet

_STOCK_SIZES = 3
_LAUNCHES, _REPEATS = 200, 25  # so few launches fit in the device's queue, and never wait for it


def rows(source: Path, folder: Path, count: int, stock_share: float, tunes: bool) -> Iterator[Row]:
    log_to_stderr()
    name, module = source.stem, load_sample(source, folder / "tuned")
    fresh = fresh_sizes(name, count)
    tuned = None
    try:
        tuned = tune_sample(module, fresh) if tunes else None
    except Exception:  # the other rows do not depend on it
        traceback.print_exc()
        yield f"{name}: `tilewright.tune`", "", "FAILS"
    truth = _saved_sweep(module, fresh, folder / "sweep.json")
    if tuned:
        yield (
            f"{name}: `tilewright.tune` from an empty cache, then {len(fresh)} fresh sizes",
            "",
            f"{tuned.seconds:.0f} s; {_score(tuned.picks, truth)}; trials at {tuned.timed_sizes}",
        )
    if list((folder / "tuned").glob("*.tilewright.json")):
        added_us = _added_us_at_new_sizes(module, fresh)
        yield f"{name}: host time added at a new size, with a policy", "", f"{added_us:.0f} us"

    os.environ["TILEWRIGHT_CACHE"] = str(folder / "online cache")
    untuned = load_sample(source, folder / "untuned")  # its builds are on disk, but not loaded
    seconds, picks = zip(*(_first_call(untuned, sizes) for sizes in fresh), strict=True)
    (folder / "online.json").write_text(json.dumps([seconds, [pick.key for pick in picks]]))
    score = _score(picks, truth)
    # An autotuner sees only its own kernel, so it is also judged without the function's others.
    if others := [n for n, value in vars(module).items() if isinstance(value, triton.JITFunction)]:
        with mock.patch.dict(vars(module), {n: defaultdict(lambda: _nothing) for n in others}):
            alone = _saved_sweep(module, fresh, folder / "sweep alone.json")
        score = f"{_score(picks, alone)}; with its second launch, {score}"
    stock_s = _stock_seconds(module, fresh[:_STOCK_SIZES], stock_share)
    ratio = stock_s * len(fresh) / sum(seconds)
    yield (
        f"{name}: no policy, {len(fresh)} fresh sizes in a row, compiled already",
        f"{stock_s:.1f} s a size",
        f"{sum(seconds):.1f} s in all, {ratio:.0f}x less; {score}",
    )
    stock_us, own_us = _known_size_us(untuned, fresh[0])
    yield (
        f"{name}: host time of a launch at a known size",
        f"{stock_us:.1f} us",
        f"{own_us:.1f} us, {own_us / stock_us:.2f}x",
    )


def _nothing(*_: object, **__: object) -> None:
    pass


def _score(picks: Sequence[Config], truth: Sequence[Times]) -> str:
    return "{:.3f} of exhaustive (p10 {:.3f})".format(*efficiency(picks, truth))


def _saved_sweep(module: ModuleType, fresh: Sequence[SizeSet], path: Path) -> list[Times]:
    truth = sweep(module, fresh)
    times = [{config.key: round(us, 3) for config, us in each.items()} for each in truth]
    path.write_text(json.dumps([*zip(fresh, times, strict=True)]))
    return truth


def _host_seconds(function: Callable[[], object], calls: int = 1) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - started) / calls


def _first_call(module: ModuleType, sizes: SizeSet) -> tuple[float, Config]:
    """Return the seconds until the first result at these sizes is ready, and the pick."""
    inputs = module.inputs(**sizes)
    seconds = _host_seconds(lambda: (module.run(*inputs), torch.cuda.synchronize()))
    return seconds, to_config(module.kernel.best_config)


def _stock_seconds(module: ModuleType, size_sets: Sequence[SizeSet], share: float) -> float:
    """Return Triton's stall at a new size. It spends as long on each config, so a share will do."""
    kernel, rng, found = module.kernel, random.Random(0), []
    for sizes in size_sets:
        configs = rng.sample(kernel.configs, max(2, round(share * len(kernel.configs))))
        with mock.patch.object(module, "kernel", triton.autotune(configs, kernel.keys)(kernel.fn)):
            found.append(_first_call(module, sizes)[0] * len(kernel.configs) / len(configs))
    return statistics.mean(found)


def _launch_of(module: ModuleType, sizes: SizeSet) -> tuple[Any, Any]:
    """Run the module's function, and return the arguments and keywords that its kernel got."""
    with mock.patch.object(module.kernel, "run", wraps=module.kernel.run) as run:
        module.run(*module.inputs(**sizes))
    return run.call_args.args, run.call_args.kwargs


def _added_us_at_new_sizes(module: ModuleType, fresh: Sequence[SizeSet]) -> float:
    """Return the median of how much longer a size's first launch takes than its second."""
    known, added = module.kernel, []
    new = tilewright.autotune(known.configs, known.keys)(known.fn)
    for sizes in fresh:
        args, kwargs = _launch_of(module, sizes)  # which compiles and loads the pick
        launch = partial(new.run, *args, **kwargs)
        added.append(_host_seconds(launch) - _host_seconds(launch))
    return 1e6 * statistics.median(added)


def _known_size_us(module: ModuleType, sizes: SizeSet) -> tuple[float, float]:
    """Return the microseconds of Triton's launch and of Tilewright's, of the same config."""
    (args, kwargs), own = _launch_of(module, sizes), module.kernel
    stock = triton.autotune([own.best_config] * 2, own.keys, do_bench=lambda *_, **__: 1)(own.fn)
    launches = [partial(kernel.run, *args, **kwargs) for kernel in (stock, own)]
    rounds = [[_host_seconds(each, _LAUNCHES) for each in launches] for _ in range(_REPEATS)]
    stock_s, own_s = map(statistics.median, zip(*rounds, strict=True))
    return 1e6 * stock_s, 1e6 * own_s
