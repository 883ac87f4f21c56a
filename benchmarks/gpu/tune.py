"""The sample kernels' sizes, `tilewright.tune` on each, and the exhaustive sweep that judges it.

`benchmarks.gpu.autotune` runs these. The sweep launches each config through the kernel's own
`configs`, so it shares only the timer with what it judges.
"""

import importlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import tilewright
from tilewright.core.instances import Config
from tilewright.gpu_runner.autotuned.builds import compile_builds, recording_builds
from tilewright.gpu_runner.autotuned.configs import config_table, to_config
from tilewright.gpu_runner.autotuned.survey import SizeSet, draw_sizes
from tilewright.gpu_runner.torch_timing import MAX_LAUNCHES, Call, time_calls

# The ranges of the recorded timings in benchmarks/data.
SIZES: Mapping[str, Mapping[str, Any]] = {
    "rmsnorm": {"rows": (1, 262144), "cols": range(64, 32769, 16)},
    "attention": {"heads": (1, 512), "seq": (16, 16384), "HEAD_DIM": [64, 128]},
    "decode": {
        "batch": (1, 256),
        "kv_heads": [1, 2, 4, 8, 32],
        "group": [1, 4, 5, 8, 16],
        "seq": (64, 131072),
    },
    "moe": {
        "tokens": (1, 4096),
        "experts": [8, 16, 32, 60, 64, 128, 160, 256],
        "top_k": [1, 2, 4, 6, 8],
        "n": range(192, 7169, 64),
        "k": [1024, 1536, 2048, 2560, 2880, 3072, 3584, 4096, 5120, 6144, 7168, 8192],
    },
}
WHERE: Mapping[str, Callable[..., bool]] = {
    "rmsnorm": lambda rows, cols: rows * cols <= 2**27,
    "attention": lambda heads, seq, **size: heads * seq**2 * size["HEAD_DIM"] <= 2**35,
    "decode": lambda batch, kv_heads, seq, **_: batch * kv_heads * seq <= 2**20,
    "moe": lambda tokens, experts, top_k, n, k: (
        4 * top_k <= experts and experts * n * k <= 2**30 and tokens * top_k * n * k <= 2**36
    ),
}

_TUNED_SIZES = 250  # that `tune` draws for its default budget
_COPIES_BYTES = 1 << 30

Times = Mapping[Config, float]


class Tuned(NamedTuple):
    seconds: float
    own_score: float | None  # as `tune` reported it
    picks: list[Config]  # of the decorated kernel, at the fresh sizes
    timed_sizes: int  # of those, at how many it ran trials


def load_sample(source: Path, folder: Path, decorator: str = "tilewright") -> ModuleType:
    """Import a copy of a sample kernel's file, in which only the decorator is changed."""
    text = source.read_text().replace("@triton.autotune", f"@{decorator}.autotune")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / source.name).write_text(text.replace("\nimport torch", "\nimport tilewright, torch"))
    sys.path.insert(0, str(folder))
    sys.modules.pop(source.stem, None)
    importlib.invalidate_caches()
    return importlib.import_module(source.stem)


def fresh_sizes(name: str, count: int = 50) -> list[SizeSet]:
    """Return sizes from the same ranges, none of which `tune` has drawn."""
    seen = draw_sizes(SIZES[name], _TUNED_SIZES, 0, WHERE[name])
    drawn = draw_sizes(SIZES[name], 2 * count, 1, WHERE[name])
    return [sizes for sizes in drawn if sizes not in seen][:count]


def tune_sample(module: ModuleType, fresh: Sequence[SizeSet], budget: int = 2000) -> Tuned:
    """Tune a sample kernel, and then see what its decorator launches at the fresh sizes."""
    name, started = module.__name__, time.monotonic()
    functions = module.run, module.inputs, SIZES[name], module.reference
    policy = tilewright.tune(*functions, budget, where=WHERE[name])
    seconds, picks, timed_sizes = time.monotonic() - started, [], 0
    for sizes in fresh:
        module.kernel.bench_time = None
        module.run(*module.inputs(**sizes))
        picks.append(to_config(module.kernel.best_config))
        timed_sizes += module.kernel.bench_time is not None
    return Tuned(seconds, policy.efficiency, picks, timed_sizes)


def sweep(module: ModuleType, size_sets: Sequence[SizeSet]) -> list[Times]:
    """Return, for each set of sizes, the microseconds of `run` with every config that fits."""
    kernel, all_configs = module.kernel, module.kernel.configs
    table, rng, found = config_table(all_configs), random.Random(0), []

    def run(config: Config, inputs: Sequence[Any]) -> None:
        kernel.configs = [table[config]]
        module.run(*inputs)

    try:
        # Triton's builds differ only in these, for the sample kernels.
        for sizes in {each.get("HEAD_DIM"): each for each in size_sets}.values():
            inputs = module.inputs(**sizes)
            with recording_builds() as builds:
                for config in table:
                    run(config, inputs)
            compile_builds(builds)
        for sizes in size_sets:
            inputs, order = module.inputs(**sizes), rng.sample(list(table), len(table))
            count = min(MAX_LAUNCHES, _COPIES_BYTES // sum(tensor.nbytes for tensor in inputs))
            copies = [[tensor.clone() for tensor in inputs] for _ in range(count - 1)]
            calls = [
                Call(partial(run, c, inputs), on_copies=[partial(run, c, copy) for copy in copies])
                for c in order
            ]
            outcomes = zip(order, time_calls(calls), strict=True)
            found.append({config: each.time_us for config, each in outcomes if each.samples_us})
    finally:
        kernel.configs = all_configs
    return list(found)


def efficiency(picks: Sequence[Config], truth: Sequence[Times]) -> tuple[float, float]:
    """Return the geomean and the tenth percentile of the best time over the pick's."""
    ratios = [min(times.values()) / times[pick] for pick, times in zip(picks, truth, strict=True)]
    return statistics.geometric_mean(ratios), sorted(ratios)[len(ratios) // 10]
