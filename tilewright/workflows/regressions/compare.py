"""Compares two dates, versions, targets or branches, and describes the result."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.warehouse.comparison import (
    VERDICTS,
    Comparison,
    ComparisonCriteria,
    ComparisonSides,
    compare,
    find_sides,
)
from tilewright.warehouse.home import MAIN_BRANCH
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project

# These keep the Markdown within the 65,536 characters of a comment on GitHub.
_MAX_MARKDOWN_ROWS, _MAX_CELL_LENGTH = 50, 250
_MARKDOWN_VERDICTS = ("failed_in_b", "slower", "faster")


def compare_sides(
    project: Project,
    names: tuple[str, str],
    by: str | None,
    only: Mapping[str, str],
    branch: str | None,
    match: str | None,
    criteria: ComparisonCriteria,
) -> Comparison:
    """Compare the two named sides. A target may also be given by its marketing name."""
    if "target" in only:
        only = {**only, "target": _target_name(project, only["target"])}
    with connect_readonly(project.home) as connection:
        try:
            sides = find_sides(connection, names, by, only, branch)
        except TilewrightError:
            if by not in (None, "target"):
                raise
            a, b = (_target_name(project, name) for name in names)
            sides = find_sides(connection, (a, b), by, only, branch)
        return compare(connection, sides, match, criteria)


def _target_name(project: Project, name: str) -> str:
    """Return the name of the target that `name` stands for, or else `name` itself."""
    with suppress(TilewrightError):
        return project.target(name).name
    return name


def _describe_sides(sides: ComparisonSides, quote: Callable[[str], str]) -> str:
    a, b = (
        quote(name) + f" on {quote(branch)}" * (branch != MAIN_BRANCH and sides.by != "branch")
        for name, branch in zip((sides.a, sides.b), sides.branches, strict=True)
    )
    return f"A is {sides.by} {a}, and B is {b}. Above 1, B is faster."


def describe_comparison(comparison: Comparison, criteria: ComparisonCriteria) -> str:
    """Return the summary that `tilewright compare` prints."""
    summary = comparison.summary()
    unit = "instances" if comparison.match == "instance" else "problems, each at its best"
    lines = [
        _describe_sides(comparison.sides, str),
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
        elif summary["too_few_samples"]:
            test += "; the default test needs fewer samples"
        lines.append(f"Verdicts   {', '.join(counts)} ({test})")
    lines.append(
        f"Missing    {summary['only_in_a']:,} only in A, {summary['only_in_b']:,} only in B, "
        f"{summary['failed_in_a']:,} failed in A, {summary['failed_in_b']:,} failed in B"
    )
    return "\n".join([*lines, *comparison.caveats])


def comparison_as_markdown(
    comparison: Comparison, criteria: ComparisonCriteria, *, with_pairs: bool = True
) -> str:
    """Return a summary for a pull request: the outcome, the totals, and the pairs that changed."""
    outcome = comparison.why_gate_fails() or "No slowdown was found."
    _, *totals = describe_comparison(comparison, criteria).split("\n")
    fence = _backticks_for("".join(totals), 3)
    lines = [f"### Kernel timings: {outcome}", "", _describe_sides(comparison.sides, _code), ""]
    lines += [fence, *(line[: 4 * _MAX_CELL_LENGTH] for line in totals), fence]
    changed = pl.concat(comparison.rows.filter(verdict=verdict) for verdict in _MARKDOWN_VERDICTS)
    if with_pairs and len(changed):
        lines += ["", "| Verdict | Time | A (us) | B (us) | Target | Family | Problem | Config |"]
        lines.append("|---|--:|--:|--:|---|---|---|---|")
        for row in changed.head(_MAX_MARKDOWN_ROWS).iter_rows(named=True):
            labels = (
                row["target"],
                row["family"],
                row["problem"],
                row["config_b"] or row["config_a"],
            )
            cells = (
                row["verdict"].replace("_in_b", ""),
                f"{1 / row['speedup'] - 1:+.1%}" if row["speedup"] else "",
                *(f"{time:.5g}" if time else "" for time in (row["time_a_us"], row["time_b_us"])),
                *(_code(label).replace("|", "\\|") if label else "" for label in labels),
            )
            lines.append(f"| {' | '.join(cells)} |")
        if (left_out := len(changed) - _MAX_MARKDOWN_ROWS) > 0:
            lines += ["", f"{left_out:,} more changed. `--format csv` lists every pair."]
    return "\n".join(lines)


def _code(text: str) -> str:
    """Return a user's text as a code span, in which links, HTML and mentions have no effect."""
    text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)[:_MAX_CELL_LENGTH]
    text = re.sub(r"\\(?=\|)", "\\\\ ", text)  # or it would cancel the escape of a table's bar
    ticks, padding = _backticks_for(text, 1), " " * ("`" in text)
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _backticks_for(text: str, minimum: int) -> str:
    """Return a run of backticks that is longer than any in the text, which so cannot close it."""
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])
