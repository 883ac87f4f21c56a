"""Defines the blocks of a page. Every string is plain text, which the template escapes."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Tone = Literal["plain", "good", "warn", "bad"]


@dataclass(frozen=True)
class Cell:
    text: str
    kind: Literal["text", "number", "code", "badge", "bar"] = "text"
    tone: Tone = "plain"
    detail: str = ""  # shown below, in small print
    share: float = 0.0  # the length of a bar, from 0 to 1


@dataclass(frozen=True)
class Table:
    """A table, which is left out of the page if it has no rows."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Mapping[str, Any]  # from `charts.figure`
    caption: str = ""


@dataclass(frozen=True)
class Note:
    text: str
    command: str = ""  # what to run next
    tone: Tone = "plain"
    title: str = ""  # a first sentence, in bold
    hidden_until: dt.datetime | None = None  # in UTC; the browser shows the note from then on


@dataclass(frozen=True)
class Columns:
    """Blocks that are shown side by side if the window is wide enough."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Dropdown:
    """Named views, of which a drop-down list shows one at a time."""

    label: str
    views: Sequence[tuple[str, Sequence["Block"]]]


Block: TypeAlias = Table | Chart | Note | Columns | Dropdown


@dataclass(frozen=True)
class Headline:
    """A section's main figure, which is shown at the top of the page."""

    label: str
    value: str
    detail: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Section:
    name: str  # the section's anchor in the page
    title: str
    intro: str
    blocks: Sequence[Block]
    headline: Headline | None = None
