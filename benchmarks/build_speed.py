"""Compiles a day's kernels on every core, with the runner's pool and with plain `triton.compile`.

python -m benchmarks.build_speed examples/h100-daily.jsonl.gz [--share 0.1]
python -m benchmarks.build_speed PLAN.json

It needs no GPU, and also counts the code objects that are the same from both.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from tilewright.core.instances import Instance
from tilewright.core.plans import read_plan
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.kernels import compiler
from tilewright.gpu_runner.kernels.compiler import Compilation
from tilewright.gpu_runner.required_builds import builds_for


def _read_jobs(path: Path) -> list[Compilation]:
    if path.suffix == ".gz":
        with gzip.open(path) as lines:
            rows = list(map(json.loads, lines))
        instances, arch = tuple(map(Instance.from_json, rows)), rows[0]["arch"]
    else:
        plan = read_plan(path)
        instances, arch = plan.instances, plan.target.arch
    return [Compilation(spec, arch) for spec in builds_for(instances, arch)]


def _plain_code(job: Compilation) -> bytes:
    kernel = compiler.specialisation(job.spec, job.arch)
    return compiler.compile_triton(*kernel, dict(job.spec.options), job.arch).code


def _clocks() -> tuple[float, float]:
    """Return the wall time, and the CPU time of the child processes that have ended."""
    times = os.times()
    return times.elapsed, times.children_user + times.children_system


def _report(label: str, began: tuple[float, float]) -> float:
    wall_s, cpu_s = (now - before for now, before in zip(_clocks(), began, strict=True))
    print(f"{label}: {wall_s:.1f} s, and {cpu_s:.1f} s of CPU", flush=True)
    return cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("day", type=Path, help="the runner's output, gzipped, or a plan")
    parser.add_argument("--share", type=float, default=1.0, help="of the builds, drawn at random")
    arguments, rng = parser.parse_args(), random.Random(0)
    # Siblings are drawn together, so that a sample has as much to reuse as the day has.
    is_drawn = cache(lambda _: rng.random() < arguments.share)
    jobs = [job for job in _read_jobs(arguments.day) if is_drawn(job.sibling_key)]
    arch, cores = jobs[0].arch, usable_cores()
    print(f"{len(jobs):,} builds for {arch}, {compiler.compiler_version()}, {cores} cores")

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEWRIGHT_CACHE"] = folder
        began = _clocks()
        if failures := compiler.build_all(jobs, arch):
            raise SystemExit(f"{len(failures)} failed, such as: {next(iter(failures.values()))}")
        ours_s = _report("The runner's pool", began)
        codes = [compiler.build_kernel(job.spec, arch).code for job in jobs]

    began = _clocks()
    # It gets the same low priority as the runner's pool.
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), os.nice, (10,)) as pool:
        plain_codes = list(pool.map(_plain_code, jobs))
    plain_s = _report("triton.compile in a process pool", began)
    print(f"The runner's pool takes {ours_s / plain_s:.2f} of its CPU time")
    same = sum(ours == plain for ours, plain in zip(codes, plain_codes, strict=True))
    print(f"The same byte for byte: {same:,} of {len(jobs):,}")


if __name__ == "__main__":
    main()
