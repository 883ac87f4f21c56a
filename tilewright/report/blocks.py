"""What a page is made of. Every string here is plain text, which the template escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Tone = Literal["plain", "good", "warn", "bad"]


@dataclass(frozen=True)
class Cell:
    text: str
    kind: Literal["text", "number", "code", "badge", "bar"] = "text"
    tone: Tone = "plain"
    detail: str = ""  # in small print, below
    share: float = 0.0  # how long a bar is, from 0 to 1


@dataclass(frozen=True)
class Table:
    """Left out of the page if it has no rows."""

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


@dataclass(frozen=True)
class Beside:
    """Side by side, where the window is wide enough."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Choice:
    """One view at a time, picked from a list by its name."""

    label: str
    views: Sequence[tuple[str, Sequence["Block"]]]


Block: TypeAlias = Table | Chart | Note | Beside | Choice


@dataclass(frozen=True)
class Headline:
    """A section's one figure, for the top of the page."""

    label: str
    value: str
    detail: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Section:
    name: str  # its anchor
    title: str
    intro: str
    blocks: Sequence[Block]
    headline: Headline | None = None
