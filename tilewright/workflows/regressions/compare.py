"""Compares two dates, versions or targets, and says how it came out."""

from collections.abc import Mapping
from contextlib import suppress

from tilewright.core.errors import TilewrightError
from tilewright.warehouse.comparison import (
    VERDICTS,
    Comparison,
    ComparisonCriteria,
    compare,
    find_sides,
)
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project


def compare_sides(
    project: Project,
    names: tuple[str, str],
    by: str | None,
    only: Mapping[str, str],
    match: str | None,
    criteria: ComparisonCriteria,
) -> Comparison:
    if "target" in only:
        only = {**only, "target": project.target(only["target"]).name}
    with connect_readonly(project.home) as connection:
        try:
            sides = find_sides(connection, *names, by, only)
        except TilewrightError:
            if by not in (None, "target"):
                raise
            a, b = (_as_target(project, name) for name in names)
            sides = find_sides(connection, a, b, by, only)
        return compare(connection, sides, match, criteria)


def _as_target(project: Project, name: str) -> str:
    """A device may be given by its marketing name."""
    with suppress(TilewrightError):
        return project.target(name).name
    return name


def describe_comparison(comparison: Comparison, criteria: ComparisonCriteria) -> str:
    facts = comparison.summary()
    unit = "instances" if comparison.match == "instance" else "problems, each at its best"
    lines = [
        f"A is {facts['by']} {facts['a']}, and B is {facts['b']}. Above 1, B is faster.",
        f"Matched    {facts['matched']:,} {unit}",
    ]
    if facts["matched"]:
        line = f"Speed-up   {facts['geomean_speedup']:.4f} (geometric mean)"
        if facts["interval_low"]:
            line += f", 95% interval {facts['interval_low']:.4f} to {facts['interval_high']:.4f}"
        lines.append(line)
        counts = (f"{facts[v]:,} {v.replace('_', ' ')}" for v in VERDICTS[:5] if facts[v])
        test = f"{criteria.test} at {criteria.alpha:g}, correction {criteria.correction}"
        if facts["untested"] == facts["matched"]:
            test = "a test needs several samples on each side"
        elif facts["too_few_samples"] and criteria.test != "t":
            test += "; --test t needs fewer samples"
        lines.append(f"Verdicts   {', '.join(counts)} ({test})")
    lines.append(
        f"Missing    {facts['only_in_a']:,} only in A, {facts['only_in_b']:,} only in B, "
        f"{facts['failed_in_a']:,} failed in A, {facts['failed_in_b']:,} failed in B"
    )
    return "\n".join([*lines, *comparison.caveats])
