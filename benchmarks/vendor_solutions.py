"""Measure how much the best solution of cuBLASLt or hipBLASLt gains over its first choice.

    python -m benchmarks.vendor_solutions [--dtype fp8]

It times every listed solution for Llama-3.1-8B's linear layers. Each winner and the first choice
are then timed again in new processes, and only those timings are reported, so luck is no gain.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from tilewright.core.log import log_to_stderr
from tilewright.core.ops.gemm import Gemm
from tilewright.core.solutions import FIRST_CHOICE, beats_first_choice
from tilewright.serving.solution_timer import SolutionTimer

LAYERS = {  # n and k
    "qkv": (6144, 4096),
    "output": (4096, 4096),
    "gate and up": (28672, 4096),
    "down": (4096, 14336),
}
TOKENS = (1, 8, 32, 64, 128, 256, 512, 1024, 4096)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=("bf16", "fp8"), default="bf16")
    dtype = parser.parse_args().dtype
    scaling = "tensor" if dtype == "fp8" else "none"
    log_to_stderr()
    timer = SolutionTimer()
    table = {m: [Gemm(m, *nk, dtype, scaling=scaling) for nk in LAYERS.values()] for m in TOKENS}
    problems = [problem for row in table.values() for problem in row]
    with tempfile.TemporaryDirectory() as folder:
        best = timer.search(problems, Path(folder, "search.jsonl"))
    times = timer.compare({problem: [config] for problem, config in best.items()})
    first_us = {problem: times[problem][FIRST_CHOICE] for problem in problems}
    best_us = {problem: times[problem][best[problem]] for problem in problems}

    counts = [len(timer.configs(problem)) - 1 for problem in problems]  # less FIRST_CHOICE
    print(
        f"{timer.version} on {timer.target.name}, {dtype}: {min(counts)} to {max(counts)} solutions"
    )
    print("The first choice's time over the best solution's, and the former in microseconds")
    print(f"{'tokens':>6}", *(f"{name:>15}" for name in LAYERS), f"{'all four':>9}")
    for tokens, row in table.items():
        cells = (f"{first_us[p] / best_us[p]:7.3f} ({first_us[p]:5.0f})" for p in row)
        total = sum(first_us[p] for p in row) / sum(best_us[p] for p in row)
        print(f"{tokens:>6}", *cells, f"{total:9.3f}")
    gains = [first_us[problem] / best_us[problem] for problem in problems]
    clear = sum(beats_first_choice(best_us[problem], first_us[problem]) for problem in problems)
    print(
        f"Geomean {statistics.geometric_mean(gains):.3f}, largest {max(gains):.3f}; "
        f"{clear} of {len(gains)} gain more than noise"
    )


if __name__ == "__main__":
    main()
