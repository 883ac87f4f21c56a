"""Measures the runner's speed, noise and bias on a GEMM sweep, and our kernel against the vendor.

python -m benchmarks.gpu.sweep SHAPES.csv
"""

import argparse
import csv
import itertools
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu.peers import IndependentTimers
from benchmarks.gpu.runs import describe_rates, describe_spread, local_target, run, timing_gaps
from tilewright.core.built_in_families import families_for
from tilewright.core.families import is_vendor
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.kernels.compiler import Compilation, build_all
from tilewright.gpu_runner.problem_harness import time_problem
from tilewright.gpu_runner.required_builds import builds_for

_REPEATED_SHAPES, _REPEATED_ONE_IN = 60, 23
_CAREFUL_INSTANCES, _DO_BENCH_INSTANCES = 150, 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path, help="a CSV with m, n and k; run as fp16 rcr")
    parser.add_argument("--count", type=int, default=120, help="how many shapes to draw")
    parser.add_argument("--keep", type=Path, help="where to keep the sweep's results")
    arguments, rng, target = parser.parse_args(), random.Random(0), local_target()
    rows = rng.sample(list(csv.DictReader(arguments.shapes.open())), arguments.count)
    problems = [Gemm(int(row["m"]), int(row["n"]), int(row["k"])) for row in rows]
    instances = [
        Instance(problem, family.name, config)
        for problem in problems
        for family in families_for(target)
        for config in family.configs(problem, target)
    ]
    specs = builds_for(instances, target.arch)
    build_all([Compilation(spec, target.arch) for spec in specs], target.arch)

    sweep = run(target, instances, arguments.keep)
    times_us = sweep.times_us
    print(f"Sweep of {len(problems)} shapes: {sweep}")
    winners = _compare_with_vendor(target, times_us)
    repeated = [
        [i for i in instances[::_REPEATED_ONE_IN] if i.problem == problem]
        for problem in problems[:_REPEATED_SHAPES]
    ]
    print(f"Gap between two timings in one run: {timing_gaps(*_time_twice(target, repeated, rng))}")
    for _ in range(3):  # launch latency varies from process to process
        again = run(target, itertools.chain(*repeated)).times_us
        print(f"Gap between the sweep and another run: {timing_gaps(times_us, again)}")

    peers = IndependentTimers(target)
    runner_rate, peer_rate = (
        len(instances) / sweep.seconds,
        peers.do_bench_rate(rng.sample(instances, _DO_BENCH_INSTANCES)),
    )
    print(f"Instances a second: {describe_rates(runner_rate, peer_rate)}")
    for name, chosen in (
        ("any", rng.sample(list(times_us), _CAREFUL_INSTANCES)),
        ("the best", winners),
    ):
        biases = [times_us[i] / peers.careful_us(i, times_us[i]) - 1 for i in chosen]
        sizes = describe_spread(list(map(abs, biases)))
        print(f"Bias, {name} configs: {statistics.median(biases):+.2%}; in size {sizes}")


def _time_twice(
    target: Target, groups: list[list[Instance]], rng: random.Random
) -> Iterator[dict[Instance, float]]:
    """Yield the times of two passes in one process, each in a different random order."""
    backend = open_backend(str(target.backend))
    backend.start()
    for _ in range(2):
        orders = [rng.sample(group, len(group)) for group in rng.sample(groups, len(groups))]
        yield {
            order[update.position]: update.outcome.time_us
            for order in orders
            for update in time_problem(backend, order)
            if update.outcome and update.outcome.samples_us
        }


def _compare_with_vendor(target: Target, times_us: dict[Instance, float]) -> list[Instance]:
    """Print the speed ratio, and return the best instances.

    They are timed again, since the minimum of many noisy timings is biased low.
    """
    slowest_first = sorted(times_us, key=times_us.__getitem__, reverse=True)
    best: dict[Problem, Instance] = {i.problem: i for i in slowest_first if not is_vendor(i.family)}
    vendor = {i.problem: i for i in slowest_first if is_vendor(i.family)}
    fresh = run(target, [*best.values(), *vendor.values()]).times_us
    for name, timed in (("in the sweep", times_us), ("timed afresh", fresh)):
        ratios = [timed[vendor[problem]] / timed[best[problem]] for problem in vendor]
        print(
            f"Our best config's speed over the vendor's, {name}: geomean "
            f"{statistics.geometric_mean(ratios):.3f}, {min(ratios):.2f} to {max(ratios):.2f}, "
            f"on {len(ratios)} shapes"
        )
    return list(best.values())


if __name__ == "__main__":
    main()
