"""The section on how well each family's policy picks, compared with the baselines."""

import json
import shlex
from collections.abc import Mapping, Sequence, Set

import polars as pl

from tilewright.core.log import pluralise
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.learning.family_timings import holds_only_winners
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, Score
from tilewright.report import cells
from tilewright.report.blocks import Block, Cell, Columns, Dropdown, Headline, Note, Section, Table
from tilewright.report.cells import clip, code, number, text
from tilewright.report.scope import Scope
from tilewright.report.trainings import METHODS, Training, efficiency_chart

_INTRO = (
    "Efficiency is a problem's best measured time divided by the time of the picked config, so 1 "
    "means that no timed config was faster. It is scored on audit problems, which are never "
    "trained on. It is an upper estimate, since a config that was not timed may be faster still."
)


def section(scope: Scope) -> Section:
    histories = _histories(scope)
    views = [
        (clip(family), [Columns([efficiency_chart(history), _scores(history[-1])])])
        for family, history in histories.items()
        if any(training.scores["policy"].geomean for training in history)
    ]
    held = scope.query(
        "SELECT family, reason FROM heuristic_history WHERE target = $target AND is_held ORDER BY 1"
    )
    blocks: list[Block] = [_held_note(scope, *row) for row in held.iter_rows()]
    blocks += [_summary(scope, histories), Dropdown("Family", views)]
    blocks += _without_policy(scope, histories.keys())
    headline = _headline(histories)
    if not held.is_empty():
        detail = f"a new policy is held for a look: {clip(', '.join(held['family']), 60)}"
        headline = Headline(headline.label, "Held", detail, "warn")
    return Section("efficiency", "Policy efficiency", _INTRO, blocks, headline)


def _held_note(scope: Scope, family: str, reason: str) -> Note:
    advice = "If those timings are wrong, withdraw them and train again. If they are right, run:"
    command = shlex.join(
        ["tilewright", "policy", "accept", "--target", scope.target.name, "--family", family]
    )
    title = f"A new policy for {clip(family, 60)} is held, and the earlier one stays in use."
    return Note(f"The reason: {reason}. {advice}", command, "warn", title)


def _histories(scope: Scope) -> dict[str, list[Training]]:
    """Return the adopted policies of each family that has one in use, most data first."""
    rows = scope.query(
        """
        SELECT family, trained_at, verdict, reason, training_rows, scores::VARCHAR, policy_id, rule
        FROM heuristic_history WHERE target = $target AND is_adopted
        QUALIFY bool_or(is_current) OVER (PARTITION BY family) ORDER BY 2, 1
        """
    )
    histories: dict[str, list[Training]] = {}
    for family, at, verdict, reason, count, document, policy_id, rule in rows.iter_rows():
        scores = {name: Score(**score) for name, score in json.loads(document).items()}
        training = Training(at, verdict, reason, count, scores, policy_id, rule)
        histories.setdefault(family, []).append(training)
    return dict(sorted(histories.items(), key=lambda item: -item[1][-1].rows))


def _without_policy(scope: Scope, trained: Set[str]) -> list[Note]:
    with_configs = scope.best.filter(pl.col("config") != "{}")["family"]
    retired = scope.query(
        """
        SELECT family FROM heuristic_history WHERE target = $target
        GROUP BY family HAVING arg_max(verdict, trained_at) = 'retired'
        """
    )
    if untrained := sorted({*with_configs} - trained - {*retired["family"]}):
        command = f"tilewright train --target {scope.target.name}"
        return [Note(f"No policy is trained yet for {clip(', '.join(untrained))}.", command)]
    if trained:
        return []
    if scope.best.is_empty() or len(retired):
        return [Note("There is no valid timing to learn from yet.")]
    return [Note("There is nothing to pick: a vendor's library, as for FFTs, has no configs.")]


def _headline(histories: Mapping[str, Sequence[Training]]) -> Headline:
    """Show a family whose learned policy lost to a baseline, or else the one with most data."""
    label = "Policy efficiency"
    current = {family: history[-1] for family, history in histories.items()}
    for family, last in sorted(current.items(), key=lambda f: (-f[1].shortfall, not f[1].rule)):
        if not (score := last.scores["policy"]).geomean:
            continue
        value, name = f"{score.geomean:.3f}", clip(family, 40)
        if last.shortfall and (baseline := last.best_baseline):
            detail = f"{name}; a baseline beats it: {baseline[0]}, {baseline[1]:.3f}"
            return Headline(label, value, detail, "warn")
        if last.rule:
            rule = METHODS.get(last.rule, last.rule)
            detail = f"{name} uses a baseline, which beat its learned policy: {rule}"
            return Headline(label, value, detail, "warn")
        return Headline(label, value, f"{name}, on {pluralise(score.scored, 'problem')}")
    return Headline(label, cells.NONE, "not scored" if histories else "no policy")


def _summary(scope: Scope, histories: Mapping[str, Sequence[Training]]) -> Table:
    rows = []
    for family, history in histories.items():
        last = history[-1]
        policy_score, baseline = last.scores["policy"], last.best_baseline
        rows.append(
            [
                code(family, last.policy_id),
                number(policy_score.geomean, ".3f", "warn" if last.shortfall else "plain"),
                text(baseline and f"{baseline[1]:.3f}, {baseline[0]}"),
                _scored_on(scope, family, policy_score),
                number(last.rows),
                cells.badge(last.verdict, detail=f"{last.at:%Y-%m-%d}: {last.reason}"),
            ]
        )
    columns = ["Family", "Policy", "Best baseline", "Scored on", "Training rows", "Latest verdict"]
    caption = (
        f"Scores are geometric means. A problem counts if {MIN_TIMED_CONFIGS} or more configs were "
        "timed, or most of a smaller family's, including the pick. A score needs "
        f"{MIN_SCORED_PROBLEMS} such problems. Amber marks a "
        "policy that scores lower than a baseline."
    )
    return Table("", columns, rows, caption)


def _scored_on(scope: Scope, family: str, score: Score) -> Cell:
    total = pluralise(score.scored + score.unscored, "audit problem")
    if score.geomean:
        return text(f"{score.scored:,} of {total}")
    instances = pl.col("problem").repeat_by("candidates").explode()
    if holds_only_winners(family, scope.best.filter(family=family).select(instances)):
        return text("Not scored", "The data has only each problem's winning config.")
    return text("Not scored yet", f"{score.scored} of {total} qualify; each day adds more.")


def _scores(training: Training) -> Table:
    rows = [
        [
            text(METHODS.get(name, name)),
            *(number(value, ".3f") for value in (score.geomean, score.p10, score.worst)),
            number(f"{score.scored:,} of {score.scored + score.unscored:,}"),
        ]
        for name, score in training.ranked
    ]
    caption = "Each method is scored on the problems where its pick was timed."
    if timed := training.scores["policy"].median_candidates:
        caption += f" The policy's problems have a median of {timed:,} configs timed."
    if "vendor" in training.scores:
        caption += " A vendor's score above 1 means that it beats the family's best config."
    return Table("Now", ["Picked by", "Geomean", "p10", "Worst", "Problems"], rows, caption)
