"""Compares two dates, versions or targets of a project, and summarises the result as text."""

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
    """Compare the two named sides. A target may also be given by its marketing name."""
    if "target" in only:
        only = {**only, "target": project.target(only["target"]).name}
    with connect_readonly(project.home) as connection:
        try:
            sides = find_sides(connection, *names, by, only)
        except TilewrightError:
            if by not in (None, "target"):
                raise
            a, b = (_target_name(project, name) for name in names)
            sides = find_sides(connection, a, b, by, only)
        return compare(connection, sides, match, criteria)


def _target_name(project: Project, name: str) -> str:
    """Return the name of the target that `name` stands for, or else `name` itself."""
    with suppress(TilewrightError):
        return project.target(name).name
    return name


def describe_comparison(comparison: Comparison, criteria: ComparisonCriteria) -> str:
    """Return the summary that `tilewright compare` prints."""
    summary = comparison.summary()
    unit = "instances" if comparison.match == "instance" else "problems, each at its best"
    lines = [
        f"A is {summary['by']} {summary['a']}, and B is {summary['b']}. Above 1, B is faster.",
        f"Matched    {summary['matched']:,} {unit}",
    ]
    if summary["matched"]:
        line = f"Speed-up   {summary['geomean_speedup']:.4f} (geometric mean)"
        if summary["interval_low"]:
            line += (
                f", 95% interval {summary['interval_low']:.4f} to {summary['interval_high']:.4f}"
            )
        lines.append(line)
        counts = (f"{summary[v]:,} {v.replace('_', ' ')}" for v in VERDICTS[:5] if summary[v])
        test = f"{criteria.test} at {criteria.alpha:g}, correction {criteria.correction}"
        if summary["untested"] == summary["matched"]:
            test = "a test needs several samples on each side"
        elif summary["too_few_samples"] and criteria.test != "t":
            test += "; --test t needs fewer samples"
        lines.append(f"Verdicts   {', '.join(counts)} ({test})")
    lines.append(
        f"Missing    {summary['only_in_a']:,} only in A, {summary['only_in_b']:,} only in B, "
        f"{summary['failed_in_a']:,} failed in A, {summary['failed_in_b']:,} failed in B"
    )
    return "\n".join([*lines, *comparison.caveats])
