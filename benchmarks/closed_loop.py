"""Score the exported policy on a real GPU, against an exhaustive sweep of fresh shapes.

    python -m benchmarks.closed_loop suite > shapes.csv
    tilewright run --suite shapes.csv --tier daily --date ...      # several days
    python -m benchmarks.closed_loop plan --target h100 sweep.json
    tilewright-runner sweep.json
    python -m benchmarks.closed_loop score sweep.json

The fresh shapes come from the suite's generator, and none of them is in the suite.
"""

import argparse
import datetime as dt
import json
import random
import runpy
import statistics
from collections import defaultdict
from pathlib import Path

from tilewright.core.built_in_families import families_for
from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.gemm import Gemm
from tilewright.core.plans import Plan
from tilewright.suites import SUITES
from tilewright.workflows.policies.training import fit_models
from tilewright.workflows.project import Project

FAMILY, SUITE_SIZE, FRESH = "triton_splitk", 900, 50
MAX_FLOPS = 3e11


def shapes() -> list[Gemm]:
    """Return GEMMs: a third each of LLM layers at any token count, general sizes, and long K."""
    rng = random.Random(0)
    layers = sorted({problem.shape[1:3] for problem in SUITES["llm_prefill"]().weights})

    def size(low: float, high: float, grain: int = 16) -> int:
        return grain * round(2 ** rng.uniform(low, high) / grain)

    found: dict[Gemm, None] = {}
    while len(found) < FRESH + SUITE_SIZE:
        kinds = (
            Gemm(size(0, 13, 1), *rng.choice(layers)),
            Gemm(size(4, 13, 1), size(6, 13), size(6, 13)),
            Gemm(size(4, 9), size(4, 10), size(12, 18)),
        )
        if (problem := kinds[len(found) % 3]).flops <= MAX_FLOPS and problem.n % 16 == 0:
            found[problem] = None
    return list(found)


def write_plan(name: str, path: Path) -> None:
    project = Project.open()
    target, fresh = project.target_with_results(name), shapes()[:FRESH]
    [context] = (e for e in fit_models(project, target) if e.timings.family == FAMILY)
    assert not set(context.timings.training["problem"]) & {problem.key for problem in fresh}
    export = runpy.run_path(str(project.home.exports(name) / f"tilewright_{name}.py"))
    picks = context.picks(fresh)
    picks["policy"] = {p: Config.of(export[f"{FAMILY}_fp16_rcr"](p.m, p.n, p.k)) for p in fresh}
    instances = [
        *(Instance(p, FAMILY, config) for rule in picks.values() for p, config in rule.items()),
        *(
            Instance(problem, family.name, config)
            for problem in fresh
            for family in families_for(target)
            for config in family.configs(problem, target)
        ),
    ]
    Plan(dt.date.today(), target, tuple(dict.fromkeys(instances))).write(path)
    keys = {name: {p.key: c.key for p, c in rule.items()} for name, rule in picks.items()}
    path.with_suffix(".picks.json").write_text(json.dumps(keys))


def print_scores(path: Path) -> None:
    times: dict[str, dict[str, float]] = defaultdict(dict)
    chosen_us: dict[str, dict[str, float]] = defaultdict(dict)
    rows = [
        json.loads(line) for line in path.with_suffix(".results.jsonl").read_text().splitlines()
    ]
    for row in rows:
        if row["status"] == "ok" and is_vendor(row["family"]):
            chosen_us[row["family"]][row["problem"]] = row["time_us"]
        elif row["status"] == "ok":
            times[row["problem"]][Config.of(row["config"]).key] = row["time_us"]
    for name, picks in json.loads(path.with_suffix(".picks.json").read_text()).items():
        chosen_us[name] = {problem: times[problem][config] for problem, config in picks.items()}
    failed = sum(row["status"] != "ok" for row in rows)
    print(f"{len(rows):,} instances of {len(times)} shapes; {failed} failed")
    print(f"{'picked by':16}geomean    p10  worst")
    for name, times_of_picks in chosen_us.items():
        values = [min(times[problem].values()) / time for problem, time in times_of_picks.items()]
        p10 = statistics.quantiles(values, n=10, method="inclusive")[0]
        print(f"{name:16}{statistics.geometric_mean(values):7.3f}{p10:7.3f}{min(values):7.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("step", choices=["suite", "plan", "score"])
    parser.add_argument("path", type=Path, nargs="?", default=Path("sweep.json"))
    parser.add_argument("--target", default="h100")
    arguments = parser.parse_intermixed_args()
    if arguments.step == "suite":
        print("\n".join(["problem", *(problem.key for problem in shapes()[FRESH:])]))
    elif arguments.step == "plan":
        write_plan(arguments.target, arguments.path)
    else:
        print_scores(arguments.path)


if __name__ == "__main__":
    main()
