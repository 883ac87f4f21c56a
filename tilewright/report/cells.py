"""Formats numbers and names for tables and sentences."""

from pathlib import PurePath

from tilewright.core.instances import TILE_AXES, parse_config
from tilewright.core.ops import parse_problem
from tilewright.report.blocks import Cell, Tone

NONE = "\N{EN DASH}"
BY = "\N{MULTIPLICATION SIGN}"

_MAX_TEXT_LENGTH = 240


def clip(value: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """Shorten text to `max_length`, ending it with an ellipsis."""
    return value if len(value) <= max_length else f"{value[: max_length - 1]}…"


def format_number(value: float) -> str:
    """Format with three significant figures, or as a whole number from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def format_us(time_us: float) -> str:
    return f"{format_number(time_us)} µs"


def format_change(ratio: float) -> str:
    """Format a ratio of times, new over old, as a percentage change."""
    return f"{ratio - 1:+z,.1%}"


def config_text(key: str, problem: str) -> str:
    """Return a config's axes, with a GEMM's tile shortened to its three sizes."""
    axes = dict(parse_config(key).axes)
    has_tile = axes.keys() >= {*TILE_AXES} and parse_problem(problem).variant.has_shape
    tile = [BY.join(str(axes.pop(name)) for name in TILE_AXES)] if has_tile else []
    return " ".join([*tile, *(f"{name}={value}" for name, value in axes.items())])


def source_location(source: str, line: int | None) -> str:
    """Return a file's name and line. Its folders mean nothing to those who are sent the page."""
    return PurePath(source).name + (f", line {line}" if line else "")


def truncation_note(shown: int, total: int, view: str) -> str:
    """Return a sentence for the end of a caption if a list was cut short, or else nothing."""
    return f" {shown:,} of {total:,} are shown; the SQL view {view} has them all." * (shown < total)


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
    """Return a bar for a fraction. Only none is shown as 0%, and only all as 100%."""
    fraction = part / whole if whole else 0.0
    percentage = (
        "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"
    )
    return Cell(percentage, "bar", share=fraction)
