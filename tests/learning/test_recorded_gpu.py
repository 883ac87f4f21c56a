"""Policies trained on one real day of H100 timings, and scored on problems that were held out."""

import gzip
import json
from pathlib import Path

import polars as pl

from tilewright.core.instances import Config
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.learning.baselines.rules import best_kernel_for_ck_rule, ck_occupancy_rule
from tilewright.learning.distill.distiller import distill
from tilewright.learning.evaluation.scoring import score_picks, times_by_problem
from tilewright.learning.family_timings import split_by_family
from tilewright.learning.model import fit_model

RECORDING = Path(__file__).parents[2] / "examples" / "h100-daily.jsonl.gz"
CU_COUNT = BUILT_IN_TARGETS["h100"].cu_count


def recorded_timings(family):
    columns = ("family", "problem", "version", "occupancy", "status", "time_us")
    with gzip.open(RECORDING) as lines:
        rows = [
            {name: row[name] for name in columns} | {"config": Config.of(row["config"]).key}
            for row in map(json.loads, lines)
            if row["family"] == family
        ]
    frame = pl.DataFrame(rows).sort("problem", "config")
    [timings] = split_by_family(frame.with_columns(op=pl.lit("gemm"), age=0))
    return timings


def test_the_gemm_policy_is_near_the_best_and_beats_cks_rule():
    timings = recorded_timings("triton_splitk")
    model = fit_model(timings.table(), CU_COUNT)
    audit = times_by_problem(timings.audit)
    assert not {p.shape for p in model.problems} & {p.shape for p in audit}

    variants = {problem.variant for problem in audit}
    policies = {variant: distill(model, variant, effort=0.2) for variant in variants}
    kernels = {variant: best_kernel_for_ck_rule(model, variant) for variant in variants}
    policy = score_picks({p: policies[p.variant].pick(p.shape) for p in audit}, audit, {})
    ck_picks = {p: ck_occupancy_rule(kernels[p.variant], p.shape, CU_COUNT) for p in audit}
    assert policy.scored >= 0.8 * len(audit)
    assert policy.geomean > 0.93
    assert policy.geomean > 1.1 * score_picks(ck_picks, audit, {}).geomean
