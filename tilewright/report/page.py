"""Renders every target's sections into one self-contained HTML file."""

import base64
import datetime as dt
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from tilewright import __version__
from tilewright.core.log import pluralise
from tilewright.core.targets import Target
from tilewright.report.blocks import Note, Section
from tilewright.report.scope import Scope
from tilewright.report.sections import SECTIONS
from tilewright.warehouse.schema import Connection

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Tab:
    """The part of the page about one target."""

    target: Target
    date: dt.date
    latest: dt.date  # the last day with results, up to today
    last_date: dt.date  # the last day with results, which may be in the future
    timings: int  # over all days
    days: int
    sections: Sequence[Section]


def build_tab(
    connection: Connection,
    target: Target,
    date: dt.date | None = None,
    today: dt.date | None = None,
) -> Tab:
    """Build the tab of a target that has results, for `date` or else its latest day up to today."""
    scope = Scope(connection, target, today or dt.date.today(), date)
    dates, timings = scope.days["date"], int(scope.days["timings"].sum())
    sections = [build_section(scope) for build_section in SECTIONS]
    return Tab(target, scope.date, scope.latest, dates[-1], timings, len(dates), sections)


def render_page(
    tabs: Sequence[Tab], now: dt.datetime, runs: Mapping[str, Sequence[Note]], error: str = ""
) -> str:
    """Return the page's HTML.

    `now` is in UTC, `runs` has notes on each target's last runs, and `error` says why there are no
    tabs.
    """
    page_script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    scripts = [get_plotlyjs(), page_script] if tabs else [page_script]
    # The page's security policy lets only these scripts run, and lets nothing be fetched.
    hashes = [
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts
    ]
    return _template().render(
        tabs=tabs,
        now=now,
        runs=runs,
        error=error,
        release=__version__,
        scripts=scripts,
        hashes=hashes,
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": str}
    environment.filters["pluralise"] = pluralise
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html")
