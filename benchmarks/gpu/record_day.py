"""Records a default day with only the runner and NumPy: every round of `run --tier daily`.

python -m benchmarks.gpu.record_day examples/h100-daily.jsonl.gz
"""

import argparse
import datetime as dt
import gzip
import json
import time
from pathlib import Path

from benchmarks.gpu.runs import local_target, run
from tilewright.core.built_in_families import default_build_caps, families_for
from tilewright.sampling.budget import DEFAULT_OP_WEIGHTS, default_guided_rounds, parse_tier
from tilewright.sampling.daily.rounds import SamplingSpec
from tilewright.sampling.manifest import Round
from tilewright.suites import SUITES, SuiteSource
from tilewright.tuning.rounds import run_spec
from tilewright.tuning.rows import Row
from tilewright.workflows.daily.search_space import ProblemFilter, build_search_space


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="where to write the results, gzipped")
    parser.add_argument("--tier", type=parse_tier, default="daily")
    arguments, target, began = parser.parse_args(), local_target(), time.perf_counter()
    tier, ops = arguments.tier, tuple(DEFAULT_OP_WEIGHTS)
    search_space = build_search_space(
        ProblemFilter(
            target=target,
            suites=tuple(map(SuiteSource, SUITES)),
            suites_are_named=False,
            ops=ops,
            named_families=(),
            families=tuple(families_for(target)),
            max_us=tier.max_us(target),
            max_us_is_explicit=False,
            max_instances=tier.budget,
        )
    )
    spec = SamplingSpec(
        id="recorded",
        versions={},
        date=dt.date.today(),
        target=target,
        tier=tier.name,
        budget=tier.budget,
        seed=0,
        guided_rounds=default_guided_rounds(tier.budget, ops),
        op_weights=DEFAULT_OP_WEIGHTS,
        op_caps={},
        build_caps=default_build_caps(target, tier.budget),
    )
    arguments.output.unlink(missing_ok=True)

    def measure(round_: Round) -> list[Row]:
        timed = run(target, round_.instances, notes=search_space.notes)
        with gzip.open(arguments.output, "at") as file:
            file.writelines(json.dumps(row) + "\n" for row in timed.rows.values())
        print(f"After {time.perf_counter() - began:.0f} s, {round_.kind}: {timed}", flush=True)
        return list(timed.rows.values())

    run_spec(spec, search_space.spaces, measure)


if __name__ == "__main__":
    main()
