"""How well each family's policy picks, beside the baselines, at each training."""

import datetime as dt
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from heuristics.scoring import LEAST_CANDIDATES, LEAST_PROBLEMS, Score
from heuristics.timings import holds_only_winners
from reporting import cells, charts
from reporting.blocks import Beside, Block, Cell, Chart, Choice, Headline, Note, Section, Table
from reporting.cells import clip, code, counted, number, text
from reporting.scope import Scope

_MOST_TRAININGS = 90  # in a chart
_METHODS = {
    "policy": "Policy",
    "model": "Model",
    "nearest_shape": "Nearest shape",
    "tensile_trees": "Tensile's trees",
    "ck_rule": "CK's rule",
    "single_config": "Best single config",
    "xetla": "XeTLA's rule",
    "vendor": "Vendor library",
    "default": "Your default",
}
_COLOURS = dict(zip(_METHODS, (*charts.PALETTE, charts.INK), strict=True))
_NOT_BASELINES = ("policy", "model", "vendor")
_INTRO = (
    "Efficiency is the best time measured for a problem over the time of a pick: 1 is the best "
    "there is. It is scored on audit problems, which are never trained on. The best of a few "
    "configs can be slower than the best of all, so on a sample it is an upper estimate."
)


class _Training(NamedTuple):
    at: dt.datetime
    verdict: str
    reason: str
    rows: int
    scores: Mapping[str, Score]


def section(scope: Scope) -> Section:
    histories = _histories(scope)
    blocks: list[Block] = [_summary(scope, histories)]
    scored = {
        f: one for f, one in histories.items() if any(t.scores["policy"].geomean for t in one)
    }
    views = [(clip(f), [Beside([_chart(one), _scores(one[-1])])]) for f, one in scored.items()]
    blocks.append(Choice("Family", views))
    if not histories:
        blocks = [_no_policy(scope)]
    return Section("efficiency", "Policy efficiency", _INTRO, blocks, _headline(histories))


def _histories(scope: Scope) -> dict[str, list[_Training]]:
    """The policy in use after each training, for each family. Those with most data come first."""
    rows = scope.ask(
        """
        SELECT family, trained_at, verdict, reason, training_rows, scores::VARCHAR
        FROM heuristic_history WHERE target = $target AND verdict <> 'rejected' ORDER BY 2, 1
        """
    )
    histories: dict[str, list[_Training]] = {}
    for family, at, verdict, reason, count, document in rows.iter_rows():
        scores = {name: Score(**score) for name, score in json.loads(document).items()}
        histories.setdefault(family, []).append(_Training(at, verdict, reason, count, scores))
    return dict(sorted(histories.items(), key=lambda item: -item[1][-1].rows))


def _no_policy(scope: Scope) -> Note:
    if scope.best.is_empty():
        return Note("There is no valid timing to learn from yet.")
    if scope.best["config"].eq("{}").all():
        return Note(
            "There is nothing to pick: no timing here has a config. A vendor's library, such as "
            "an FFT, is timed as it comes."
        )
    return Note("No policy is trained yet.", f"tilewright train --target {scope.target.name}")


def _headline(histories: Mapping[str, Sequence[_Training]]) -> Headline:
    for family, history in histories.items():
        if (score := history[-1].scores["policy"]).geomean:
            detail = f"{clip(family, 40)}, on {counted(score.scored, 'problem')}"
            return Headline("Policy efficiency", f"{score.geomean:.3f}", detail)
    return Headline("Policy efficiency", cells.NONE, "not scored" if histories else "no policy")


def _summary(scope: Scope, histories: Mapping[str, Sequence[_Training]]) -> Table:
    rows = []
    for family, history in histories.items():
        last = history[-1]
        ours = last.scores["policy"]
        rivals = {
            _METHODS.get(name, name): score.geomean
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
        f"Geometric means. A problem is scored if {LEAST_CANDIDATES} configs or more were timed, "
        f"the pick among them, and a score needs {LEAST_PROBLEMS} such problems. Amber marks a "
        "policy that a baseline outscores."
    )
    return Table("", columns, rows, caption)


def _basis(scope: Scope, family: str, score: Score) -> Cell:
    total = counted(score.scored + score.unscored, "audit problem")
    if score.geomean:
        return text(f"{score.scored:,} of {total}")
    best = scope.best.filter(family=family)
    if holds_only_winners(family, best.select(pl.col("problem").repeat_by("candidates").explode())):
        return text("Not scored", "The data holds only winners, with no losers to compare.")
    return text("Not scored yet", f"{score.scored} of {total} qualify; they add up over the days.")


def _ranked(training: _Training) -> list[tuple[str, Score]]:
    return sorted(training.scores.items(), key=lambda item: -(item[1].geomean or 0))


def _scores(training: _Training) -> Table:
    rows = [
        [
            text(_METHODS.get(name, name)),
            *(number(value, ".3f") for value in (score.geomean, score.p10, score.worst)),
            number(f"{score.scored:,} of {score.scored + score.unscored:,}"),
        ]
        for name, score in _ranked(training)
    ]
    caption = "Each is scored on the problems where its own pick was timed."
    if timed := training.scores["policy"].median_candidates:
        caption += f" The policy's have a median of {timed:,} configs timed."
    if "vendor" in training.scores:
        caption += " Above 1, the vendor's library beats the family's best config."
    return Table("Now", ["Picked by", "Geomean", "p10", "Worst", "Problems"], rows, caption)


def _first_chart(training: _Training) -> Chart:
    scores = {name: one.geomean for name, one in _ranked(training) if one.geomean}
    bars = charts.trace(
        "bar",
        "Efficiency",
        x=list(scores.values()),
        y=[charts.label(_METHODS.get(name, name)) for name in scores],
        orientation="h",
        marker={"color": [charts.BLUE if name == "policy" else charts.GREY for name in scores]},
    )
    figure = charts.figure([bars], charts.axis("Efficiency"), charts.axis(autorange="reversed"))
    return Chart("The first training", figure, "From the second on, this shows them over time.")


def _chart(history: Sequence[_Training]) -> Chart:
    if len(history) == 1:
        return _first_chart(history[0])
    shown = history[-_MOST_TRAININGS:]
    lines = [line for name in _METHODS if (line := _line(name, shown))]
    # Trainings are evenly spaced, since a backfill makes many in a minute and then none for a day.
    ticks = range(len(shown) - 1, -1, -max(1, -(-len(shown) // 6)))
    is_daily = len({one.at.date() for one in shown}) > len(shown) / 2
    names = [f"{shown[i].at:%b %d}" + f"<br>{shown[i].at:%H:%M}" * (not is_daily) for i in ticks]
    x = charts.axis("Training (UTC)", tickvals=list(ticks), ticktext=names, showgrid=False)
    caption = (
        "The policy in use after each training. Audit problems add up, so the test changes too."
    )
    if len(shown) < len(history):
        caption += f" The last {len(shown)} of {len(history):,} trainings."
    figure = charts.figure(lines, x, charts.axis("Efficiency"), legend={"y": 1})
    return Chart("Over time", figure, caption)


def _line(name: str, history: Sequence[_Training]) -> charts.Trace | None:
    points = [
        (index, one, score)
        for index, one in enumerate(history)
        if (score := one.scores.get(name)) and score.geomean
    ]
    if not points:
        return None
    hovers = [
        (
            f"{_METHODS[name]}: {score.geomean:.3f} on {counted(score.scored, 'problem')}",
            f"{one.at:%Y-%m-%d %H:%M}, {one.verdict}",
        )
        for _, one, score in points
    ]
    is_ours = name == "policy"
    style: dict[str, Any] = {"color": _COLOURS[name], "width": 3 if is_ours else 1.3}
    return charts.trace(
        "scatter",
        _METHODS[name],
        hovers,
        x=[index for index, _, _ in points],
        y=[score.geomean for _, _, score in points],
        mode="lines+markers",
        line=style,
        marker={"size": (9 if is_ours else 6) if len(history) < 30 else 3},
        zorder=int(is_ours),
    )
