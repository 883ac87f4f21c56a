"""The `select` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.instances import in_axis_order
from tilewright.core.ops.base import Problem, Shape
from tilewright.learning.baselines.xetla import parse_tile


@click.command()
@options.trained_target
@click.option("--op", type=options.OP, help="[default: gemm]")
@click.option("--dtype", type=options.DTYPE, help="The inputs' type.")
@click.option("--layout", type=options.LAYOUT, help="As rcr, or a BLAS pair such as TN.")
@click.option("--out-dtype", type=options.DTYPE, help="The output's type.")
@click.option("--bias/--no-bias", default=None, help="Whether a bias is added.")
@click.option("--scaling", help="The scaling mode, as in `results`.")
@click.option("--family", help="Needed only where several fit.")
@click.option("--shape", "shapes", type=options.SHAPE, multiple=True, help="Sizes. Repeatable.")
@click.option("--batch", type=options.COUNT, default=1, help="The batch count of each --shape.")
@click.option("--shapes", "file", type=options.FILE, help="A file of shapes.")
@click.option(
    "--problem",
    "problems",
    type=options.PROBLEM,
    multiple=True,
    help="A problem, written as in `results`. Repeatable.",
)
@click.option(
    "--using", type=click.Choice(["policy", "model"]), default="policy", help="What picks."
)
@click.option("--top", type=options.COUNT, default=1, help="How many configs for each, best first.")
@options.policy_caps
@click.option("--explain", is_flag=True, help="Show the features, runners-up and CK's pick.")
@click.option("--near", metavar="TILE", help="Use the tile nearest to this one, as 128x256x32.")
@click.option("--k-slicing", type=options.COUNT, help="XeTLA's local ratio, for --near alone.")
@options.table_format
def select(
    target: str | None,
    family: str | None,
    shapes: tuple[Shape, ...],
    batch: int,
    file: Path | None,
    problems: tuple[Problem, ...],
    using: str,
    top: int,
    max_split_k: int | None,
    max_configs: int | None,
    explain: bool,
    near: str | None,
    k_slicing: int | None,
    style: str,
    **variant: Any,
) -> None:
    """Print the config to launch for some sizes."""
    if near and not (shapes or file or problems):
        from tilewright.workflows.policies.model_queries import xetla_tile

        tile = xetla_tile(parse_tile(near), k_slicing)
        print_table(tile._fields, [tile], style)
        return
    if k_slicing:
        raise click.UsageError("--k-slicing is for XeTLA's own tiles: give --near and no sizes.")
    if sum(map(bool, (shapes, file, problems))) != 1:
        raise click.UsageError("Give one of --shape, --shapes and --problem.")
    if batch > 1 and not shapes:
        raise click.UsageError("--batch is for --shape. A file or a problem states its own.")
    if top > 1 and near:
        raise click.UsageError("--near gives one config. Leave out --top.")
    if max_configs and (near or using == "model"):
        raise click.UsageError("--max-configs caps a policy. Leave out --using model and --near.")
    from tilewright.core.ops.base import BareProblem, ProblemLike
    from tilewright.policy.lookup import VariantFilter, only_variant
    from tilewright.policy.policy import NO_CAPS, PolicyCaps
    from tilewright.workflows.policies import selection
    from tilewright.workflows.policies.history import trained_policy_sets
    from tilewright.workflows.project import Project

    project, wanted = Project.open(), VariantFilter(**variant)
    policy_sets = trained_policy_sets(project, target, family)
    selection.check_agreement(problems, wanted)
    asked: Sequence[ProblemLike] = problems
    if shapes:
        only = only_variant(policy_sets, wanted)
        asked = [BareProblem(shape._replace(batch=batch), only) for shape in shapes]
    elif file:
        asked = selection.read_problems(file, policy_sets, wanted)
    caps = PolicyCaps(max_split_k, max_configs) if using == "policy" and not near else NO_CAPS
    by_variant = selection.policy_sets_for(project, policy_sets, asked, caps)
    if near:
        from tilewright.workflows.policies.model_queries import nearest_configs

        nearest = nearest_configs(project, by_variant, asked, parse_tile(near), max_split_k)
        picks = [[config] for config in nearest]
    else:
        picks = selection.select(project, by_variant, asked, using, top, max_split_k)
    axes = in_axis_order({axis for configs in picks for config in configs for axis in config.axes})
    rows = (
        (*problem.shape[:3], *map(config.axes.get, axes))
        for problem, configs in zip(asked, picks, strict=True)
        for config in configs
    )
    print_table(["m", "n", "k", *axes], rows, style)
    if explain:
        from tilewright.workflows.policies import model_queries

        for problem, configs in zip(asked, picks, strict=True):
            text = model_queries.explain(project, by_variant[problem.variant], problem, configs[0])
            click.echo(f"\n{text}", err=style != "table")  # CSV and JSON must stay parseable
