"""The `compare` command."""

from typing import TYPE_CHECKING, Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.dtypes import dtype_name
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.ops import op_name

if TYPE_CHECKING:
    from tilewright.warehouse.comparison import Comparison, ComparisonCriteria

_FILTERS = ("target", "version", "date", "family", "op", "dtype")
_TABLE_COLUMNS = ("time_a_us", "time_b_us", "speedup", "p_corrected", "verdict")


@click.command(context_settings={"show_default": True})
@click.argument("a")
@click.argument("b")
@click.option(
    "--by",
    type=click.Choice(["date", "version", "target", "branch"]),
    help="What A and B are.  [default: whichever has both]",
)
@click.option("--target", type=options.LABEL, help="Only this target, on both sides.")
@click.option(
    "--branch",
    type=options.LABEL,
    help="Take B's rows from this branch.  [default: main, or else the branch that has B]",
)
@click.option("--version", type=options.LABEL, help="Only this version.")
@click.option("--date", type=options.ANY_DATE, help="Only this date.")
@click.option("--family", type=options.LABEL, help="Only this family.")
@click.option("--op", type=options.ParsedType("op", op_name), help="Only this op.")
@click.option("--dtype", type=options.ParsedType("dtype", dtype_name), help="Only this dtype.")
@click.option(
    "--match",
    type=click.Choice(["instance", "problem"]),
    help="Pair instances, or problems at their best.  [default: instance, if configs are alike]",
)
@click.option(
    "--test",
    type=click.Choice(["moderated-t", "mood", "mann-whitney", "t"]),
    default="moderated-t",
    help="The significance test: a t-test that pools the noise of all pairs, Mood's median test, "
    "Mann-Whitney U or Welch's t-test.",
)
@click.option(
    "--correction",
    type=click.Choice(["bonferroni", "bh", "none"]),
    default="bonferroni",
    help="The correction for testing many pairs. bh is Benjamini-Hochberg.",
)
@click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The significance level.  [default: 0.01 for moderated-t, or else 0.05]",
)
@click.option(
    "--min-effect",
    type=click.FloatRange(0, 1e6),
    default=2.0,
    help="The smallest change that counts, in percent.",
)
@click.option("--summary", is_flag=True, help="Print only the totals, not a row for each pair.")
@click.option(
    "--fail-on-slower",
    is_flag=True,
    help="Exit with 1 if anything is slower or newly fails in B, or if nothing could be tested.",
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json", "markdown"]),
    default="table",
    help="How to print the result. markdown is a summary for a pull request.",
)
def compare(
    a: str,
    b: str,
    by: str | None,
    branch: str | None,
    match: str | None,
    summary: bool,
    fail_on_slower: bool,
    style: str,
    **flags: Any,
) -> None:
    """Compare two dates, versions, targets or branches.

    A speed-up above 1 means that B is faster. As a branch, the main history is called main.
    """
    only = {name: str(value) for name in _FILTERS if (value := flags.pop(name))}
    if by in only or (by == "branch" and branch):
        raise click.UsageError(f"A and B already name the {by}, so leave out --{by}.")
    from tilewright.warehouse.comparison import ComparisonCriteria
    from tilewright.workflows.project import Project
    from tilewright.workflows.regressions.compare import compare_sides

    flags["alpha"] = flags["alpha"] or (0.01 if flags["test"] == "moderated-t" else 0.05)
    criteria = ComparisonCriteria(**flags)
    comparison = compare_sides(Project.open(), (a, b), by, only, branch, match, criteria)
    _print_comparison(comparison, criteria, style, summary)
    if fail_on_slower and (reason := comparison.why_gate_fails()):
        raise TilewrightError(reason)


def _print_comparison(
    comparison: "Comparison", criteria: "ComparisonCriteria", style: str, summary: bool
) -> None:
    from tilewright.workflows.regressions.compare import comparison_as_markdown, describe_comparison

    rows = comparison.rows
    if style == "markdown":
        click.echo(comparison_as_markdown(comparison, criteria, with_pairs=not summary))
        return
    if style != "table":
        if summary:
            totals = comparison.summary()
            print_table(list(totals), [list(totals.values())], style)
        else:
            print_table(rows.columns, rows.iter_rows(), style)
        log.info(describe_comparison(comparison, criteria))
        return
    if not summary:
        names = [name for name in ("target", "family", "method") if rows[name].n_unique() > 1]
        rows = rows.with_columns(config=rows["config_a"].fill_null(rows["config_b"]))
        rows = rows.select(
            *names, "problem", *_TABLE_COLUMNS, *["config"] * (comparison.match == "instance")
        )
        print_table(rows.columns, rows.iter_rows(), style)
        click.echo()
    click.echo(describe_comparison(comparison, criteria))
