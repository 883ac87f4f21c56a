"""Renders every target's sections into one self-contained HTML file."""

import base64
import datetime as dt
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from tilewright import __version__
from tilewright.core.targets import Target
from tilewright.report.blocks import Section
from tilewright.report.cells import pluralise
from tilewright.report.scope import Scope
from tilewright.report.sections import SECTIONS
from tilewright.warehouse.schema import Connection

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Tab:
    """The part of the page about one target."""

    target: Target
    date: dt.date
    latest: dt.date
    timings: int  # over all days
    days: int
    sections: Sequence[Section]


def build_tab(connection: Connection, target: Target, date: dt.date | None = None) -> Tab:
    """Build the tab of a target that has results, for `date` or else for its latest day."""
    scope = Scope(connection, target, date)
    timings, sections = (
        int(scope.days["timings"].sum()),
        [build_section(scope) for build_section in SECTIONS],
    )
    return Tab(target, scope.date, scope.latest, timings, len(scope.days), sections)


def render_page(tabs: Sequence[Tab], now: dt.datetime) -> str:
    """Return the page's HTML. `now` is in UTC."""
    page_script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    scripts = [get_plotlyjs(), page_script] if tabs else [page_script]
    # The page's security policy lets only these scripts run, and lets nothing be fetched.
    hashes = [
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts
    ]
    return _template().render(
        tabs=tabs, now=now, release=__version__, scripts=scripts, hashes=hashes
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
