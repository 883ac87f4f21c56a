"""Charts the scores of a family's trainings."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.core.log import pluralise
from tilewright.policy.policy_set import Score
from tilewright.report import charts
from tilewright.report.blocks import Chart

_MAX_TRAININGS = 90  # in a chart
METHODS = {
    "policy": "Policy",
    "model": "Model",
    "nearest_shape": "Nearest size",
    "tensile_trees": "Tensile's trees",
    "ck_rule": "CK's rule",
    "single_config": "Best single config",
    "xetla": "XeTLA's rule",
    "vendor": "Vendor library",
    "default": "Your default",
}
_NOT_BASELINES = ("policy", "model", "vendor")
_COLOURS = dict(zip(METHODS, (*charts.PALETTE, charts.INK), strict=True))


class Training(NamedTuple):
    at: dt.datetime
    verdict: str
    reason: str
    rows: int
    scores: Mapping[str, Score]
    policy_id: str = ""
    rule: str | None = None  # the baseline that is exported in place of the learned policy

    @property
    def best_baseline(self) -> tuple[str, float] | None:
        """The name and score of the baseline that scored highest."""
        for name, score in self.ranked:
            if score.geomean and name not in _NOT_BASELINES:
                return METHODS.get(name, name), score.geomean
        return None

    @property
    def shortfall(self) -> float:
        """How far the policy scored below the best baseline, or 0 if not visibly."""
        geomean, baseline = self.scores["policy"].geomean, self.best_baseline
        return (
            baseline[1] - geomean if geomean and baseline and baseline[1] > geomean + 0.001 else 0
        )

    @property
    def ranked(self) -> list[tuple[str, Score]]:
        return sorted(self.scores.items(), key=lambda item: -(item[1].geomean or 0))


def _first_chart(training: Training) -> Chart:
    scores = {name: score.geomean for name, score in training.ranked if score.geomean}
    bars = charts.trace(
        "bar",
        "Efficiency",
        x=list(scores.values()),
        y=[charts.label(METHODS.get(name, name)) for name in scores],
        orientation="h",
        marker={"color": [charts.BLUE if name == "policy" else charts.GREY for name in scores]},
    )
    y = charts.axis("Picked by", autorange="reversed", showgrid=False, ticksuffix=" ")
    figure = charts.figure([bars], charts.axis("Efficiency"), y, margin=charts.MARGIN | {"l": 160})
    return Chart("The first training", figure, "Later trainings will be plotted over time.")


def efficiency_chart(history: Sequence[Training]) -> Chart:
    if len(history) == 1:
        return _first_chart(history[0])
    shown = history[-_MAX_TRAININGS:]
    lines = [line for name in METHODS if (line := _line(name, shown))]
    # Trainings are evenly spaced, since a backfill makes many in a minute and then none for a day.
    ticks = range(len(shown) - 1, -1, -max(1, -(-len(shown) // 6)))
    is_daily = len({training.at.date() for training in shown}) > len(shown) / 2
    names = [f"{shown[i].at:%b %d}" + f"<br>{shown[i].at:%H:%M}" * (not is_daily) for i in ticks]
    x = charts.axis("Training (UTC)", tickvals=list(ticks), ticktext=names, showgrid=False)
    caption = "Scores of the policy in use after each training. The audit set grows over time."
    if len(shown) < len(history):
        caption += f" The last {len(shown)} of {len(history):,} trainings are shown."
    layout = {"legend": {"y": 1}, "margin": charts.MARGIN | {"b": 62}}
    figure = charts.figure(lines, x, charts.axis("Efficiency"), **layout)
    return Chart("Over time", figure, caption)


def _line(name: str, history: Sequence[Training]) -> charts.Trace | None:
    points = [
        (index, training, score)
        for index, training in enumerate(history)
        if (score := training.scores.get(name)) and score.geomean
    ]
    if not points:
        return None
    hovers = [
        (
            f"{METHODS[name]}: {score.geomean:.3f} on {pluralise(score.scored, 'problem')}",
            f"{training.at:%Y-%m-%d %H:%M}, {training.verdict}",
        )
        for _, training, score in points
    ]
    is_policy = name == "policy"
    style: dict[str, Any] = {"color": _COLOURS[name], "width": 3 if is_policy else 1.3}
    return charts.trace(
        "scatter",
        METHODS[name],
        hovers,
        x=[index for index, _, _ in points],
        y=[score.geomean for _, _, score in points],
        mode="lines+markers",
        line=style,
        marker={"size": (9 if is_policy else 6) if len(history) < 30 else 3},
        zorder=int(is_policy),
    )
