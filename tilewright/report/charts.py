"""Builds figures as the plain data that plotly.js draws.

Plotly interprets some HTML tags, including links, in every label and hover text. All text must
therefore pass through `label`.
"""

import datetime as dt
import html
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.report.cells import clip

Trace = dict[str, Any]

INK, MUTED, GREY, GRID = "#1c2430", "#66707e", "#aab2bd", "#e9ecf1"
# Okabe and Ito's colours, which readers who are colour-blind can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PALETTE = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", RED, "#7a6a00", "#555555")

# The margins are fixed, because Plotly finds them by redrawing and does not always converge.
MARGIN = {"l": 72, "r": 24, "t": 10, "b": 58}

_MAX_LABEL_LENGTH = 90
_FONT = '-apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif'


def label(*lines: object) -> str:
    """Escape and shorten lines of text, and join them for Plotly."""
    return "<br>".join(
        html.escape(clip(str(x), _MAX_LABEL_LENGTH), quote=False) for x in lines if x
    )


def trace(kind: str, name: str, hovers: Sequence[Sequence[object]] = (), **options: Any) -> Trace:
    """Return a Plotly trace. `hovers` has a few lines of text for each point."""
    hover: Trace = {"hoverinfo": "skip"}
    if hovers:
        hover = {"hoverinfo": "text", "hovertext": [label(*lines) for lines in hovers]}
    return {"type": kind, "name": label(clip(name, 40)), **hover, **options}


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {
        "title": {"text": label(title), "standoff": 8},
        "gridcolor": GRID,
        "linecolor": GRID,
        "zeroline": False,
        **options,
    }


def date_axis(dates: Sequence[dt.date]) -> dict[str, Any]:
    """Return an axis of at least a week, since Plotly would divide a shorter one into hours."""
    day = dt.timedelta(days=1)
    first, last = min(*dates, max(dates) - 6 * day), max(dates)
    margin = max(day, (last - first) // 40)
    span = [first - margin, last + margin]
    return axis("Date", type="date", range=span, showgrid=False, nticks=8)


def figure(
    traces: Sequence[Trace], x: Mapping[str, Any], y: Mapping[str, Any], **layout: Any
) -> dict[str, Any]:
    defaults = {
        "height": 320,
        "margin": MARGIN,
        "font": {"family": _FONT, "size": 12, "color": MUTED},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    }
    return {"data": traces, "layout": {**defaults, "xaxis": x, "yaxis": y, **layout}}
