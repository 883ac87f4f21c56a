"""`select`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.instances import in_axis_order
from tilewright.core.log import log
from tilewright.core.ops.base import Problem, Shape
from tilewright.learning.baselines.xetla import parse_tile

if TYPE_CHECKING:
    from tilewright.learning.timings import ProblemLike
    from tilewright.policy.policy_set import PolicySet
    from tilewright.workflows.policies.selection import VariantFilter


@click.command()
@options.trained_target
@click.option("--op", type=options.OP, help="[default: gemm]")
@click.option("--dtype", type=options.DTYPE)
@click.option("--layout", type=options.LAYOUT)
@click.option("--out-dtype", type=options.DTYPE)
@click.option("--bias/--no-bias", default=None)
@click.option("--scaling")
@click.option("--family", help="Needed only where several fit.")
@click.option("--shape", "shapes", type=options.SHAPE, multiple=True, help="Repeatable.")
@click.option("--batch", type=options.COUNT, default=1, help="Of each --shape.")
@click.option("--shapes", "file", type=options.FILE, help="A file of shapes.")
@click.option("--problem", "problems", type=options.PROBLEM, multiple=True, help="As in `results`.")
@click.option("--using", type=click.Choice(["policy", "model"]), default="policy")
@click.option("--top", type=options.COUNT, default=1, help="This many rows each, best first.")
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
        from tilewright.workflows.policies.model_queries import xetlas_own_tile

        tile = xetlas_own_tile(parse_tile(near), k_slicing)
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
    from tilewright.learning.timings import BareProblem
    from tilewright.policy.policy import NO_CAPS, PolicyCaps
    from tilewright.workflows.policies import selection
    from tilewright.workflows.policies.history import trained_policy_sets
    from tilewright.workflows.project import Project

    project = Project.open()
    trained = trained_policy_sets(project, project.target_with_results(target))
    heuristics, wanted = selection.of_family(trained, family), selection.VariantFilter(**variant)
    selection.check_agreement(problems, wanted)
    asked: Sequence[ProblemLike] = problems
    if shapes:
        only = selection.only_variant(heuristics, wanted)
        asked = [BareProblem(shape._replace(batch=batch), only) for shape in shapes]
    elif file:
        asked = _from_file(file, heuristics, wanted)
    limits = PolicyCaps(max_split_k, max_configs) if using == "policy" and not near else NO_CAPS
    answering = selection.policy_sets_for(project, heuristics, asked, limits)
    if near:
        from tilewright.workflows.policies.model_queries import nearest_configs

        nearest = nearest_configs(project, answering, asked, parse_tile(near), max_split_k)
        picks = [[config] for config in nearest]
    else:
        picks = selection.select(project, answering, asked, using, top, max_split_k)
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
            text = model_queries.explain(project, answering[problem.variant], problem, configs[0])
            click.echo(f"\n{text}", err=style != "table")  # CSV and JSON must stay parseable


def _from_file(
    path: Path, heuristics: "Sequence[PolicySet]", wanted: "VariantFilter"
) -> "list[ProblemLike]":
    """The flags, or else the one variant that is trained, supply what the file leaves out."""
    from tilewright.formats.problems import ReadOptions
    from tilewright.formats.shapes import read_shapes
    from tilewright.learning.timings import BareProblem
    from tilewright.workflows.policies.selection import matching_variants

    fits = matching_variants(heuristics, wanted)
    only = fits[0] if len(fits) == 1 else None
    shapes = read_shapes(path, ReadOptions((only or wanted).dtype, (only or wanted).layout))
    for notice in shapes.notices:
        log.info(f"{path}: {notice}")

    def completed(problem: Problem) -> "ProblemLike":
        stated = problem.variant
        is_bare = stated.op == "gemm" and stated.name == f"{stated.dtype}_{stated.layout}"
        if is_bare and only and (only.dtype, only.layout) == (stated.dtype, stated.layout):
            return BareProblem(problem.shape, only)
        return BareProblem(problem.shape, replace(stated, op=fits[0].op) if is_bare else stated)

    return [completed(problem) for problem, _ in shapes.entries]
