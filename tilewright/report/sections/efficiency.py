"""How well each family's policy picks, beside the baselines, at each training."""

import json
from collections.abc import Mapping, Sequence, Set

import polars as pl

from tilewright.core.families import is_vendor
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.learning.timings import holds_only_winners
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, Score
from tilewright.report import cells
from tilewright.report.blocks import Beside, Block, Cell, Choice, Headline, Note, Section, Table
from tilewright.report.cells import clip, code, counted, number, text
from tilewright.report.scope import Scope
from tilewright.report.trainings import METHODS, Training, efficiency_chart

_NOT_BASELINES = ("policy", "model", "vendor")
_INTRO = (
    "Efficiency is the best time measured for a problem over the time of a pick: 1 means that "
    "nothing timed was faster. It is scored on audit problems, which are never trained on. "
    "The best of a few configs can be slower than the best of all, so it is an upper estimate."
)


def section(scope: Scope) -> Section:
    histories = _histories(scope)
    views = [
        (clip(family), [Beside([efficiency_chart(history), _scores(history[-1])])])
        for family, history in histories.items()
        if any(one.scores["policy"].geomean for one in history)
    ]
    blocks: list[Block] = [_summary(scope, histories), Choice("Family", views)]
    blocks += _without_policy(scope, histories.keys())
    return Section("efficiency", "Policy efficiency", _INTRO, blocks, _headline(histories))


def _histories(scope: Scope) -> dict[str, list[Training]]:
    """The policy in use after each training, for each family. Those with most data come first."""
    rows = scope.ask(
        """
        SELECT family, trained_at, verdict, reason, training_rows, scores::VARCHAR
        FROM heuristic_history WHERE target = $target AND verdict <> 'rejected' ORDER BY 2, 1
        """
    )
    histories: dict[str, list[Training]] = {}
    for family, at, verdict, reason, count, document in rows.iter_rows():
        scores = {name: Score(**score) for name, score in json.loads(document).items()}
        histories.setdefault(family, []).append(Training(at, verdict, reason, count, scores))
    return dict(sorted(histories.items(), key=lambda item: -item[1][-1].rows))


def _without_policy(scope: Scope, trained: Set[str]) -> list[Note]:
    with_configs = scope.best.filter(pl.col("config") != "{}")["family"]
    if due := sorted(name for name in {*with_configs} - trained if not is_vendor(name)):
        command = f"tilewright train --target {scope.target.name}"
        return [Note(f"No policy is trained yet for {clip(', '.join(due))}.", command)]
    if trained:
        return []
    if scope.best.is_empty():
        return [Note("There is no valid timing to learn from yet.")]
    return [Note("There is nothing to pick: a vendor's library, as for FFTs, has no configs.")]


def _headline(histories: Mapping[str, Sequence[Training]]) -> Headline:
    for family, history in histories.items():
        if (score := history[-1].scores["policy"]).geomean:
            detail = f"{clip(family, 40)}, on {counted(score.scored, 'problem')}"
            return Headline("Policy efficiency", f"{score.geomean:.3f}", detail)
    return Headline("Policy efficiency", cells.NONE, "not scored" if histories else "no policy")


def _summary(scope: Scope, histories: Mapping[str, Sequence[Training]]) -> Table:
    rows = []
    for family, history in histories.items():
        last = history[-1]
        ours = last.scores["policy"]
        rivals = {
            METHODS.get(name, name): score.geomean
            for name, score in last.scores.items()
            if score.geomean and name not in _NOT_BASELINES
        }
        rival = max(rivals, key=rivals.__getitem__, default=None)
        is_beaten = bool(rival and ours.geomean and rivals[rival] > ours.geomean + 0.001)
        rows.append(
            [
                code(family),
                number(ours.geomean, ".3f", "warn" if is_beaten else "plain"),
                text(rival and f"{rivals[rival]:.3f}, {rival}"),
                _basis(scope, family, ours),
                number(last.rows),
                cells.badge(last.verdict, detail=f"{last.at:%Y-%m-%d}: {last.reason}"),
            ]
        )
    columns = ["Family", "Policy", "Best baseline", "Scored on", "Training rows", "Latest verdict"]
    caption = (
        f"Geometric means. A problem is scored if {MIN_TIMED_CONFIGS} configs or more were timed, "
        f"the pick among them, and a score needs {MIN_SCORED_PROBLEMS} such problems. Amber marks a "
        "policy that a baseline outscores."
    )
    return Table("", columns, rows, caption)


def _basis(scope: Scope, family: str, score: Score) -> Cell:
    total = counted(score.scored + score.unscored, "audit problem")
    if score.geomean:
        return text(f"{score.scored:,} of {total}")
    instances = pl.col("problem").repeat_by("candidates").explode()
    if holds_only_winners(family, scope.best.filter(family=family).select(instances)):
        return text("Not scored", "The data holds only winners, with no losers to compare.")
    return text("Not scored yet", f"{score.scored} of {total} qualify; they add up over the days.")


def _scores(training: Training) -> Table:
    rows = [
        [
            text(METHODS.get(name, name)),
            *(number(value, ".3f") for value in (score.geomean, score.p10, score.worst)),
            number(f"{score.scored:,} of {score.scored + score.unscored:,}"),
        ]
        for name, score in training.ranked
    ]
    caption = "Each is scored on the problems where its own pick was timed."
    if timed := training.scores["policy"].median_candidates:
        caption += f" The policy's have a median of {timed:,} configs timed."
    if "vendor" in training.scores:
        caption += " Above 1, the vendor's library beats the family's best config."
    return Table("Now", ["Picked by", "Geomean", "p10", "Worst", "Problems"], rows, caption)
