"""How figures and names are written, in tables and in sentences."""

from pathlib import PurePath

from tilewright.core.instances import TILE_AXES, parse_config
from tilewright.report.blocks import Cell, Tone

NONE = "\N{EN DASH}"
BY = "\N{MULTIPLICATION SIGN}"

_LONGEST_TEXT = 240


def clip(words: str, most: int = _LONGEST_TEXT) -> str:
    return words if len(words) <= most else f"{words[: most - 1]}…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rounded(value: float) -> str:
    """Three figures or the whole number, and no exponent for what is large."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def micros(time_us: float) -> str:
    return f"{rounded(time_us)} µs"


def change(ratio: float) -> str:
    """A ratio of times, new over old, as the change in time."""
    return f"{ratio - 1:+z,.1%}"


def config_text(key: str) -> str:
    axes = dict(parse_config(key).axes)
    tile = [BY.join(str(axes.pop(n)) for n in TILE_AXES)] if axes.keys() >= {*TILE_AXES} else []
    return " ".join([*tile, *(f"{name}={value}" for name, value in axes.items())])


def place(source: str, line: int | None) -> str:
    """A file without its folders, which say nothing to those who are sent the page."""
    return PurePath(source).name + (f", line {line}" if line else "")


def left_out(shown: int, total: int, view: str) -> str:
    """The end of a caption, if a list was cut short."""
    return f" {shown:,} of {total:,} are shown; the view {view} has them all." * (shown < total)


def text(value: object, detail: str = "") -> Cell:
    return Cell(NONE if value is None else clip(str(value)), detail=clip(detail))


def code(value: str, detail: str = "") -> Cell:
    return Cell(clip(value), "code", detail=clip(detail))


def number(value: float | str | None, spec: str = "", tone: Tone = "plain") -> Cell:
    spec = spec or ("," if isinstance(value, int) else "")
    return Cell(NONE if value is None else format(value, spec), "number", tone)


def badge(value: str, tone: Tone = "plain", detail: str = "") -> Cell:
    return Cell(value, "badge", tone, clip(detail))


def share(part: float, whole: float) -> Cell:
    """0% is none and 100% is all: nothing is rounded to either."""
    fraction = part / whole if whole else 0.0
    words = "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"
    return Cell(words, "bar", share=fraction)
