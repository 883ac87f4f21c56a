"""Compares a model's times under the server's default, today's files and ours, as text."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tilewright.core.log import format_table
from tilewright.core.serving_layers import Layer
from tilewright.suites.models import ModelLayer

# Today's file is reported where it is slower than the default by more than this share.
MAX_LOSS = 0.02


class Times(NamedTuple):
    """One layer's microseconds at one token count. None means that the config failed."""

    default: float | None
    today: float | None
    ours: float | None = None

    @property
    def is_today_worse(self) -> bool:
        return bool(self.default and (not self.today or self.today > (1 + MAX_LOSS) * self.default))


class LayerComparison(NamedTuple):
    title: str
    launches: int  # in one step
    times: Mapping[int, Times]  # by token count
    has_file: bool  # whether today's configs differ from the default anywhere
    notes: Sequence[str] = ()  # sentences that go under its table

    @classmethod
    def of(
        cls,
        layer: Layer,
        uses: Sequence[ModelLayer],
        times: Mapping[int, Times],
        has_file: bool,
        notes: Sequence[str] = (),
    ) -> "LayerComparison":
        names = ", ".join(dict.fromkeys(use.name for use in uses))
        launches = sum(use.launches for use in uses)
        return cls(f"{names} ({layer})", launches, times, has_file, notes)


class Outcome(NamedTuple):
    layers: list[LayerComparison]
    paths: list[Path]
    install_steps: list[str]  # lines of shell, in which $out is the folder of the files
    why_no_paths: str = ""  # where it is no fault that nothing was written


def tuning_report(layers: Sequence[LayerComparison]) -> list[str]:
    """Return a table for each layer, and one of the kernel time that the files save in a step."""
    columns = "tokens", "default us", "today us", "ours us", "over default", "over today"
    parts = []
    for layer in layers:
        rows = (
            (str(n), *map(_us, t), _speedup(t.default, t.ours), _speedup(t.today, t.ours))
            for n, t in layer.times.items()
        )
        parts.append("\n".join([layer.title, format_table(columns, rows), *layer.notes]))
    steps = []
    for tokens in sorted({tokens for layer in layers for tokens in layer.times}):
        timed = [(layer.launches, layer.times[tokens]) for layer in layers if tokens in layer.times]
        if all(all(times) for _, times in timed):
            default, today, ours = (sum(n * (t[i] or 0) for n, t in timed) for i in range(3))
            saved = (f"{us - ours:,.1f} ({1 - ours / us:.1%})" for us in (default, today))
            steps.append((str(tokens), _us(default), _us(today), _us(ours), *saved))
    table = format_table((*columns[:4], "saved on default", "saved on today"), steps)
    return [*parts, f"These layers' kernel time in one step, on one rank\n{table}"]


def check_report(layers: Sequence[LayerComparison]) -> tuple[list[str], bool]:
    """Return a table and a verdict for each layer, and whether every file passes."""
    parts, has_passed = [], True
    for layer in layers:
        rows = (
            (str(n), _us(t.default), _us(t.today), _speedup(t.default, t.today))
            for n, t in layer.times.items()
        )
        table = format_table(("tokens", "default us", "today us", "over default"), rows)
        worse = [str(tokens) for tokens, times in layer.times.items() if times.is_today_worse]
        if not all(times.default for times in layer.times.values()):
            verdict, has_passed = (
                "Failed: the default did not run, so nothing can be compared.",
                False,
            )
        elif worse:
            has_passed = False
            verdict = (
                f"Failed: today's file is over {MAX_LOSS:.0%} slower than the default, or does not "
                f"work, at {', '.join(worse)} tokens. Tune it again, or remove it."
            )
        elif layer.has_file:
            verdict = (
                f"Passed: today's file is nowhere over {MAX_LOSS:.0%} slower than the default."
            )
        else:
            verdict = "Passed: the default is what runs today."
        parts.append("\n".join([layer.title, table, *layer.notes, verdict]))
    return parts, has_passed


def _us(time_us: float | None) -> str:
    return f"{time_us:,.1f}" if time_us else "failed"


def _speedup(before: float | None, after: float | None) -> str:
    return f"{before / after:.3f}x" if before and after else "-"
