"""The rows of `benchmarks.gpu.autotune` for other people's kernels, which run unchanged."""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from triton.runtime import Autotuner

import tilewright
from benchmarks.gpu import library_steps
from benchmarks.gpu.autotune import Row
from tilewright.gpu_runner.autotuned.builds import compile_builds, recording_builds
from tilewright.gpu_runner.autotuned.outputs import relative_error
from tilewright.gpu_runner.torch_timing import Call, time_calls

_COMPARED = {
    "dyt": "Liger's `dyt`",
    "mlp": "Liger's fused MLP",
    "conv_update": "flash-linear-attention's in-place `causal_conv1d_update`",
}


def first_step_rows(folder: Path) -> Iterator[Row]:
    """Triton's own first step takes minutes, so the picks are judged by an exhaustive sweep."""
    seconds, expected = _run_step("gla", folder, under_tune=True)
    yield "flash-linear-attention's first step, from an empty cache", "", f"{seconds:.1f} s"

    os.environ["TILEWRIGHT_CACHE"] = str(folder / "empty cache")
    tilewright.patch(folder / "policy.json")
    launches, run = [], Autotuner.run

    def noting_run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = run(tuner, *args, **kwargs)
        launches.append((tuner, tuner.best_config, args, kwargs))
        return compiled

    with mock.patch.object(Autotuner, "run", noting_run):
        seconds, results = library_steps.first_call("gla")
    trials = sum(hasattr(tuner, "bench_time") for tuner, *_ in launches)
    yield (
        "... in a new process, with the policy file and the builds",
        "",
        f"{seconds:.1f} s; trials at {trials} of {len(launches)} launches; "
        f"results differ by {relative_error(results, expected):.1g}",
    )
    picked_us, best_us = map(sum, zip(*(_pick_and_best_us(*x) for x in launches), strict=True))
    yield (
        "... the step's autotuned kernels",
        f"{best_us:.1f} us with the best of every config",
        f"{picked_us:.1f} us, {picked_us / best_us:.3f}x",
    )


def agreement_rows(folder: Path) -> Iterator[Row]:
    def error(name: str) -> float:
        own, stock = (_run_step(name, folder, under_tune=flag)[1] for flag in (True, False))
        return relative_error(own, stock)

    with ThreadPoolExecutor() as pool:  # no time is reported, so they may disturb each other
        for title, found in zip(_COMPARED.values(), pool.map(error, _COMPARED), strict=True):
            yield f"{title}, unchanged", "", f"differs from Triton's results by {found:.1g}"


def _run_step(name: str, folder: Path, *, under_tune: bool) -> Any:
    """Run a step in a new process, and return its seconds and results."""
    results = folder / f"{name}.pt"
    tune = [sys.executable, "-m", "tilewright", "tune", "--out", str(folder / "policy.json"), "--"]
    program = [sys.executable, "-m", library_steps.__name__, name, str(results)]
    subprocess.run([*(tune if under_tune else ()), *program], check=True)
    return torch.load(results)


def _pick_and_best_us(tuner: Any, pick: Any, args: Any, kwargs: Any) -> tuple[float, float]:
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs)
    launches = [partial(tuner.fn.run, *args, **kwargs, **each.all_kwargs()) for each in configs]
    with recording_builds() as builds:
        for launch in launches:
            launch()
    compile_builds(builds)
    outcomes = zip(configs, time_calls([*map(Call, launches)]), strict=True)
    times_us = {id(config): outcome.time_us for config, outcome in outcomes if outcome.samples_us}
    return times_us[id(pick)], min(times_us.values())
