"""What `run` and `train` say when they finish."""

import os
from collections import Counter
from pathlib import Path

import polars as pl
from tabulate import tabulate

from flows.day import Day
from flows.learning import current_heuristics
from flows.workspace import Workspace
from heuristics.scoring import LEAST_CANDIDATES, LEAST_PROBLEMS
from workloads.progress import duration


def _shown(path: Path) -> str:
    return min(os.path.relpath(path), str(path), key=len)


def day_summary(day: Day, timed_now: int, seconds: float) -> str:
    rounds = day.rounds().values()
    ops = Counter(instance.problem.op for one in rounds for instance in one.instances)
    keys = [instance.key for one in rounds for instance in one.instances]
    columns = dict.fromkeys(("problem", "family", "config"), pl.String)
    ours = day.outcomes().join(pl.DataFrame(keys, columns, orient="row"), list(columns), "semi")
    lines = [
        f"{day.date} on {day.target}, in {duration(seconds)}",
        f"Timed      {timed_now:,} instances now, of {len(keys):,}: "
        + ", ".join(f"{count:,} {op}" for op, count in ops.items()),
    ]
    failed = ours.filter(pl.col("status") != "ok")
    for (status,), rows in failed.sort("status").group_by("status", maintain_order=True):
        example = f", such as: {rows['error'][0]}" if rows["error"][0] else ""
        lines.append(f"Failed     {len(rows):,} {status}{example}")
    if failed.is_empty():
        lines.append("Failed     none; every output passed its check")
    if (budget := day.order.budget) and len(keys) < budget:
        lines.append(f"Unspent    {budget - len(keys):,}: the suites and caps offer no more today")
    lines += [
        f"Manifest   {_shown(day.manifest)}",
        training_summary(day.workspace, day.target.name),
    ]
    return "\n".join(lines)


def training_summary(workspace: Workspace, target: str) -> str:
    lines = [f"Warehouse  {_shown(workspace.home.database)}"]
    heuristics = current_heuristics(workspace, target)
    if not heuristics:
        return "\n".join([*lines, "Policies   none: no family with a choice has valid timings"])
    rows = []
    for one in heuristics:
        policy, model, rule = (one.scores[name] for name in ("policy", "model", "ck_rule"))
        counts = f"{policy.scored} of {policy.scored + policy.unscored}"
        figures = (policy.geomean, policy.p10, model.geomean, rule.geomean)
        rows.append((one.family, one.data.rows, *figures, counts, policy.median_candidates))
    headers = (
        "family",
        "trained on",
        "policy",
        "p10",
        "model",
        "CK rule",
        "scored",
        "configs each",
    )
    lines += [
        f"Exports    {_shown(workspace.home.exports(target))}",
        "",
        "Efficiency (geomean) against the best timed config, on problems never trained on:",
        tabulate(rows, headers, floatfmt=".3f", intfmt=",", missingval="-", numalign="right"),
    ]
    if any(one.scores["policy"].geomean is None for one in heuristics):
        lines.append(
            f"A score needs {LEAST_PROBLEMS} audit problems, each timed with the pick and "
            f"{LEAST_CANDIDATES} or more configs. They add up over the days."
        )
    return "\n".join(lines)
