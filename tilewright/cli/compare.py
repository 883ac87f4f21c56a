"""The `compare` command."""

from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.log import log

_FILTERS = ("target", "version", "date", "family", "op", "dtype")
_TABLE_COLUMNS = ("time_a_us", "time_b_us", "speedup", "p_corrected", "verdict")


@click.command(context_settings={"show_default": True})
@click.argument("a")
@click.argument("b")
@click.option(
    "--by",
    type=click.Choice(["date", "version", "target"]),
    help="What A and B are.  [default: whichever has both]",
)
@click.option("--target", type=options.LABEL, help="Only this target, on both sides.")
@click.option("--version", type=options.LABEL, help="Only this version.")
@click.option("--date", type=options.ANY_DATE, help="Only this date.")
@click.option("--family", type=options.LABEL, help="Only this family.")
@click.option("--op", type=options.OP, help="Only this op.")
@click.option("--dtype", type=options.DTYPE, help="Only this dtype.")
@click.option(
    "--match",
    type=click.Choice(["instance", "problem"]),
    help="Pair instances, or problems at their best.  [default: instance, if configs are alike]",
)
@click.option(
    "--test",
    type=click.Choice(["mood", "mann-whitney", "t"]),
    default="mood",
    help="The significance test: Mood's median, Mann-Whitney U or Welch's t.",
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
    default=0.05,
    help="The significance level.",
)
@click.option(
    "--min-effect",
    type=click.FloatRange(0, 1e6),
    default=2.0,
    help="The smallest change that counts, in percent.",
)
@click.option("--summary", is_flag=True, help="Print only the totals, not a row for each pair.")
@options.table_format
def compare(
    a: str, b: str, by: str | None, match: str | None, summary: bool, style: str, **flags: Any
) -> None:
    """Compare two dates, versions or targets. A speed-up above 1 means that B is faster."""
    only = {name: str(value) for name in _FILTERS if (value := flags.pop(name))}
    if by in only:
        raise click.UsageError(f"A and B are the {by}s, so leave out --{by}.")
    from tilewright.warehouse.comparison import ComparisonCriteria
    from tilewright.workflows.project import Project
    from tilewright.workflows.regressions.compare import compare_sides, describe_comparison

    criteria = ComparisonCriteria(**flags)
    comparison = compare_sides(Project.open(), (a, b), by, only, match, criteria)
    rows = comparison.rows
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
