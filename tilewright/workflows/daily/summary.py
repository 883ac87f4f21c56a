"""What `run` and `train` say when they finish."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from tabulate import tabulate

from tilewright.core.log import format_duration
from tilewright.gpu_runner.programs.provider import ProgramProvider
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, ONLY_WINNERS, PolicySet, Score
from tilewright.warehouse import queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.policies.history import current_policy_sets
from tilewright.workflows.project import Project
from tilewright.workflows.regressions.findings import regression_summary_lines
from tilewright.workflows.report import REPORT_NAME

_EFFICIENCY_NOTE = (
    "Efficiency: the best time measured over the pick's, on problems never trained on."
)
_TOO_LITTLE_DATA = (
    f"Too little data to score: that needs {MIN_SCORED_PROBLEMS} audit problems, each timed "
    f"with the pick and {MIN_TIMED_CONFIGS} configs or more. They add up over the days."
)


def _display_path(path: Path) -> str:
    return min(os.path.relpath(path), str(path), key=len)


def day_summary(day: DailyRun, timed_now: int, seconds: float) -> str:
    rounds = day.rounds().values()
    ops = Counter(instance.problem.op for one in rounds for instance in one.instances)
    keys = [instance.key for one in rounds for instance in one.instances]
    columns = dict.fromkeys(("problem", "family", "config"), pl.String)
    ours = day.outcomes().join(pl.DataFrame(keys, columns, orient="row"), list(columns), "semi")
    ours = ours.unique(list(columns), keep="first", maintain_order=True)  # suspects are timed twice
    lines = [
        f"{day.date} on {day.target}, in {format_duration(seconds)}",
        f"Timed      {timed_now:,} instances now, of {len(keys):,}: "
        + ", ".join(f"{count:,} {op}" for op, count in ops.items()),
    ]
    failed = ours.filter(pl.col("status") != "ok")
    for (status,), rows in failed.sort("status").group_by("status", maintain_order=True):
        example = f", such as: {rows['error'][0]}" if rows["error"][0] else ""
        lines.append(f"Failed     {len(rows):,} {status}{example}")
    if failed.is_empty():
        # A program may check nothing, and we cannot tell.
        own = day.project.families.providers
        unchecked = day.recording or any(
            isinstance(own.get(name), ProgramProvider) for _, name, _ in keys
        )
        lines.append(
            "Failed     none" + ("" if unchecked or not keys else "; every output was checked")
        )
    undrawn = len(day.spec.round_kinds) - len(rounds)
    if (untimed := len(set(keys)) - len(ours)) or undrawn:
        more = f", and {undrawn} more round{'s' * (undrawn > 1)}" * bool(undrawn)
        lines.append(f"Left       {untimed:,} instances{more}: the same command times them")
    elif (budget := day.spec.budget) and len(keys) < budget:
        lines.append(f"Unspent    {budget - len(keys):,}: the suites and caps offer no more today")
    lines += regression_summary_lines(day.project.home, day.target.name)
    lines.append(f"Manifest   {_display_path(day.manifest)}")
    lines += _output_lines(day.project, day.target.name) + _efficiencies(
        day.project, day.target.name
    )
    return "\n".join(lines)


def _output_lines(project: Project, target: str) -> list[str]:
    home = project.home
    exports = _display_path(home.exports(target)) if home.exports(target).exists() else "none yet"
    lines = [f"Warehouse  {_display_path(home.database)}", f"Exports    {exports}"]
    if (report := home.root / REPORT_NAME).exists():
        lines.append(f"Report     {_display_path(report)}")
    with connect_readonly(home) as connection:
        devices = queries.device_names(connection, target)
    if len(devices) > 1:  # an H200 has an H100's architecture and CU count, but not its memory
        lines.append(
            f"Warning    {target} mixes the timings of {' and '.join(devices)}. If they differ in "
            "speed, give each a TILEWRIGHT_HOME of its own."
        )
    return lines


def _verdicts(project: Project, target: str) -> dict[str, list[str]]:
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target).filter("is_current")
    return {family: rest for family, *rest in history.select("family", "verdict", "reason").rows()}


def _table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    align = ["left", *["right"] * (len(headers) - 1)]
    return tabulate(rows, headers, floatfmt=".3f", intfmt=",", missingval="-", colalign=align)


def _scored_count(score: Score) -> str:
    return f"{score.scored} of {score.scored + score.unscored}"


def _footnote(heuristics: Sequence[PolicySet]) -> list[str]:
    unscored = (one for one in heuristics if one.scores["policy"].geomean is None)
    return [_TOO_LITTLE_DATA] * any(ONLY_WINNERS not in one.findings for one in unscored)


def _efficiencies(project: Project, target: str) -> list[str]:
    """One row for each family."""
    if not (heuristics := current_policy_sets(project, target)):
        return []
    verdicts = _verdicts(project, target)
    rows = [
        (
            *(one.family, one.data.rows, policy.geomean, policy.p10),
            *(one.scores["ck_rule"].geomean, _scored_count(policy), verdicts[one.family][0]),
        )
        for one in heuristics
        for policy in [one.scores["policy"]]
    ]
    headers = ("family", "trained on", "policy", "p10", "CK's rule", "scored", "verdict")
    return ["", _EFFICIENCY_NOTE, _table(rows, headers), *_footnote(heuristics)]


def training_report(project: Project, target: str) -> str:
    """Each family's verdict, and its policy beside every baseline."""
    heuristics, verdicts = current_policy_sets(project, target), _verdicts(project, target)
    lines = [_EFFICIENCY_NOTE]
    for one in heuristics:
        rows = [
            (
                name,
                score.geomean,
                score.p10,
                score.worst,
                _scored_count(score),
                score.median_candidates,
            )
            for name, score in one.scores.items()
            if score.geomean or name == "policy"
        ]
        lines += [
            "",
            f"{one.family}: policy {one.id}, {': '.join(verdicts[one.family])}.",
            f"Trained on {one.data.rows:,} timings of {one.data.problems:,} problems.",
            _table(rows, ("picked by", "geomean", "p10", "worst", "scored", "configs timed")),
            *(f"{finding}." for finding in one.findings),
        ]
    return "\n".join([*lines, *_footnote(heuristics), "", *_output_lines(project, target)])
