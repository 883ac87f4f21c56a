"""Formats the summaries that `run` and `train` print when they finish."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from tabulate import tabulate

from tilewright.core.log import format_duration, pluralise
from tilewright.core.solutions import has_solutions
from tilewright.core.targets import model_name
from tilewright.gpu_runner.programs.provider import ProgramProvider
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.policy.policy_set import (
    MIN_SCORED_PROBLEMS,
    ONLY_WINNERS,
    WARM_START,
    PolicySet,
    Score,
)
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
# The baselines that a day's summary shows, by whether the op is built in.
_RULES_SHOWN = {
    True: {"ck_rule": "CK's rule"},
    False: {"single_config": "one config", "nearest_shape": "nearest size"},
}
_URGENT_FINDINGS = ("The rule ", "Disturbed ", "The split has no effect", WARM_START)
_TOO_LITTLE_DATA = (
    f"Too little data to score: that needs {MIN_SCORED_PROBLEMS} audit problems, each timed "
    f"with the pick and {MIN_TIMED_CONFIGS} configs (most, if there are few), undisturbed. "
    "They add up over the days."
)


def _display_path(path: Path) -> str:
    return min(os.path.relpath(path), str(path), key=len)


def day_summary(run: DailyRun, timed_now: int, seconds: float) -> str:
    """Return what the run has timed, what failed or is left, and how good the policies are."""
    project, target, instances = run.project, run.target.name, run.instances()
    ops = Counter(instance.problem.op for instance in instances)
    keys = [instance.key for instance in instances]
    columns = dict.fromkeys(("problem", "family", "config"), pl.String)
    timed = run.outcomes().join(pl.DataFrame(keys, columns, orient="row"), list(columns), "semi")
    timed = timed.unique(list(columns), keep="first", maintain_order=True)  # suspects occur twice
    lines = [
        f"{run.date} on {run.target}, in {format_duration(seconds)}",
        f"Timed      {timed_now:,} instances now, of {len(keys):,}: "
        + ", ".join(f"{count:,} {op}" for op, count in ops.items()),
    ]
    failed = timed.filter(pl.col("status") != "ok")
    for (status,), rows in failed.sort("status").group_by("status", maintain_order=True):
        example = f", such as: {rows['error'][0]}" if rows["error"][0] else ""
        lines.append(f"Failed     {len(rows):,} {status}{example}")
    if failed.is_empty():
        # Whether a user's program or a replayed table checked its outputs is unknown.
        providers = project.families.providers
        unchecked = run.recording or any(
            isinstance(providers.get(name), ProgramProvider) for _, name, _ in keys
        )
        lines.append(
            "Failed     none" + ("" if unchecked or not keys else "; every output was checked")
        )
    undrawn = len(run.spec.round_kinds) - len(run.rounds())
    if (untimed := len(set(keys)) - len(timed)) or undrawn:
        more = f", and {pluralise(undrawn, 'more round')}" * bool(undrawn)
        lines.append(f"Left       {untimed:,} instances{more}: the same command times them")
    elif (budget := run.spec.budget) and len(keys) < budget:
        lines.append(f"Unspent    {budget - len(keys):,}: the suites and caps offer no more today")
    if run.branch:
        compare = f"tilewright compare main {shlex.quote(run.branch)} --target {target}"
        return "\n".join([*lines, f"Branch     {run.branch}. Next: {compare} --fail-on-slower"])
    lines += regression_summary_lines(project.home, target)
    lines.append(f"Manifest   {_display_path(run.manifest)}")
    lines += _output_lines(project, target) + _efficiencies(project, target)
    return "\n".join(lines)


def _output_lines(project: Project, target: str) -> list[str]:
    home = project.home
    exports = _display_path(home.exports(target)) if home.exports(target).exists() else "none yet"
    lines = [f"Warehouse  {_display_path(home.database)}", f"Exports    {exports}"]
    if (report := home.root / REPORT_NAME).exists():
        lines.append(f"Report     {_display_path(report)}")
    with connect_readonly(home) as connection:
        devices = sorted(set(map(model_name, queries.device_names(connection, target))))
    if len(devices) > 1:  # models that are unknown, or that an older release stored together
        lines.append(
            f"Warning    {target} mixes the timings of {' and '.join(devices)}. If they differ in "
            "speed, give each a [targets.NAME] table with arch and cu_count."
        )
    return lines


def _verdicts(project: Project, target: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return each family's verdict with its reason, and the lines on any policy that is held."""
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target)
    current = history.filter("is_current").select("family", "verdict", "reason").rows()
    held = {
        family: [
            f"HELD for a look: {family} stays as it was. Its candidate {name}: {reason}.",
            f"If the new timings are right: tilewright policy accept "
            f"--target {target} --family {family}",
            "If they are not: tilewright withdraw FILE_OR_LOAD_ID, and train again.",
        ]
        for family, name, reason in history.filter("is_held")
        .select("family", "policy_id", "reason")
        .rows()
    }
    return {family: rest for family, *rest in current}, held


def _table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    align = ["left", *["right"] * (len(headers) - 1)]
    return tabulate(rows, headers, floatfmt=".3f", intfmt=",", missingval="-", colalign=align)


def _scored_count(score: Score) -> str:
    return f"{score.scored} of {score.scored + score.unscored}"


def _lacks_data(policy_set: PolicySet) -> bool:
    return policy_set.scores["policy"].geomean is None and ONLY_WINNERS not in policy_set.findings


def _efficiencies(project: Project, target: str) -> list[str]:
    """Return a table of each family's scores and verdict, as lines."""
    if not (policy_sets := current_policy_sets(project, target)):
        return []
    verdicts, held = _verdicts(project, target)
    rules = {
        name: title
        for policy_set in policy_sets
        for name, title in _RULES_SHOWN[any(v.has_shape for v in policy_set.policies)].items()
        if not has_solutions(policy_set.family)
    }
    rows = [
        (
            *(policy_set.family, policy_set.data.rows, policy.geomean, policy.p10),
            *(policy_set.scores.get(name, Score(0, 0)).geomean for name in rules),
            *(_scored_count(policy), verdicts[policy_set.family][0]),
        )
        for policy_set in policy_sets
        for policy in [policy_set.scores["policy"]]
    ]
    headers = ("family", "trained on", "policy", "p10", *rules.values(), "scored", "verdict")
    lines = ["", _EFFICIENCY_NOTE, _table(rows, headers)]
    for policy_set in policy_sets:
        urgent = (text for text in policy_set.findings if text.startswith(_URGENT_FINDINGS))
        lines += [f"{policy_set.family}: {finding}." for finding in urgent]
        lines += held.get(policy_set.family, ())
    return lines + [_TOO_LITTLE_DATA] * any(map(_lacks_data, policy_sets))


def training_report(project: Project, target: str) -> str:
    """Return each family's verdict, and its policy's scores beside every baseline's."""
    policy_sets, (verdicts, held) = current_policy_sets(project, target), _verdicts(project, target)
    lines = [_EFFICIENCY_NOTE]
    for policy_set in policy_sets:
        family, data = policy_set.family, policy_set.data
        rows = [
            (name, s.geomean, s.p10, s.worst, _scored_count(s), s.median_candidates)
            for name, s in policy_set.scores.items()
            if s.geomean or name == "policy"
        ]
        lines += [
            "",
            f"{family}: policy {policy_set.id}, {': '.join(verdicts[family])}.",
            f"Trained on {data.rows:,} timings of {pluralise(data.problems, 'problem')}.",
            _table(rows, ("picked by", "geomean", "p10", "worst", "scored", "configs timed")),
            *(f"{finding}." for finding in policy_set.findings),
            *[_TOO_LITTLE_DATA] * _lacks_data(policy_set),
            *held.get(family, ()),
        ]
    return "\n".join([*lines, "", *_output_lines(project, target)])
