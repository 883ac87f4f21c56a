"""The `select` command."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, in_axis_order
from tilewright.core.ops.base import Problem, ProblemLike, Shape
from tilewright.learning.baselines.xetla import parse_tile

_PAIR = r"([^=]+)=([^,=]+)(?:,|$)"


def _parse_pairs(text: str) -> dict[str, str]:
    """Parse `rows=4096,cols=1024`. A name may hold any character but `=`."""
    pairs = [(name.strip(), value.strip()) for name, value in re.findall(_PAIR, text)]
    if not re.fullmatch(f"(?:{_PAIR})+", text) or len(dict(pairs)) < len(pairs):
        raise TilewrightError(f"Cannot read {text!r}. Give each name once, as in rows=8,cols=64.")
    return dict(pairs)


_PAIRS = options.ParsedType("NAME=VALUE,...", _parse_pairs)


@click.command()
@options.trained_target
@click.option(
    "--op", type=options.LABEL, help="Needed only where several fit; plain gemm comes first."
)
@click.option("--dtype", type=options.LABEL, help="The inputs' type.")
@click.option("--layout", type=options.LABEL, help="As rcr, or a BLAS pair such as TN.")
@click.option("--out-dtype", type=options.LABEL, help="The output's type.")
@click.option("--bias/--no-bias", default=None, help="Whether a bias is added.")
@click.option("--scaling", help="The scaling mode, as in `results`.")
@click.option("--tag", "tags", type=_PAIRS, multiple=True, help="Any other tag, as causal=true.")
@click.option("--family", help="Needed only where several fit.")
@click.option("--size", "sizes", type=_PAIRS, multiple=True, help="Sizes by name. Repeatable.")
@click.option("--shape", "shapes", type=options.SHAPE, multiple=True, help="A GEMM's. Repeatable.")
@click.option("--batch", type=options.COUNT, default=1, help="The batch count of each --shape.")
@click.option("--shapes", "file", type=options.FILE, help="A file of sizes, and perhaps tags.")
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
@click.option("--explain", is_flag=True, help="Show the features, runners-up and other picks.")
@click.option("--near", metavar="TILE", help="Use the tile nearest to this one, as 128x256x32.")
@click.option("--k-slicing", type=options.COUNT, help="XeTLA's local ratio, for --near alone.")
@options.table_format
def select(
    target: str | None,
    family: str | None,
    tags: tuple[dict[str, str], ...],
    sizes: tuple[dict[str, str], ...],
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
    if near and not (sizes or shapes or file or problems):
        from tilewright.workflows.policies.model_queries import xetla_tile

        tile = xetla_tile(parse_tile(near), k_slicing)
        print_table(tile._fields, [tile], style)
        return
    if k_slicing:
        raise click.UsageError("--k-slicing is for XeTLA's own tiles: give --near and no sizes.")
    if sum(map(bool, (sizes, shapes, file, problems))) != 1:
        raise click.UsageError("Give one of --shape, --size, --shapes and --problem.")
    if batch > 1 and not shapes:
        raise click.UsageError(
            "--batch is for --shape. --size, a file or a problem states its own."
        )
    if top > 1 and near:
        raise click.UsageError("--near gives one config. Leave out --top.")
    if max_configs and (near or using == "model"):
        raise click.UsageError("--max-configs caps a policy. Leave out --using model and --near.")
    from tilewright.policy.lookup import check_spelling, trained_variants
    from tilewright.policy.policy import NO_CAPS, PolicyCaps
    from tilewright.workflows.policies import asked_problems, selection
    from tilewright.workflows.policies.history import trained_policy_sets
    from tilewright.workflows.project import Project

    project = Project.open()
    policy_sets = trained_policy_sets(project, target, family)
    filters = {name: value for name, value in variant.items() if value is not None}
    filters |= {name: value for each in tags for name, value in each.items()}
    try:
        check_spelling(trained_variants(policy_sets), filters)
    except TilewrightError as error:
        raise click.UsageError(str(error)) from error
    asked = [
        *(asked_problems.of_sizes(each, policy_sets, filters) for each in sizes),
        *(asked_problems.of_shape(s._replace(batch=batch), policy_sets, filters) for s in shapes),
        *asked_problems.of_problems(problems, policy_sets, filters),
        *(asked_problems.of_file(file, policy_sets, filters) if file else ()),
    ]
    caps = PolicyCaps(max_split_k, max_configs) if using == "policy" and not near else NO_CAPS
    by_variant = selection.policy_sets_for(project, policy_sets, asked, caps)
    if near:
        from tilewright.workflows.policies.model_queries import nearest_configs

        nearest = nearest_configs(project, by_variant, asked, parse_tile(near), max_split_k)
        picks = [[config] for config in nearest]
    else:
        picks = selection.select(project, by_variant, asked, using, top, max_split_k)
    _print_picks(asked, picks, style)
    if explain:
        from tilewright.workflows.policies import model_queries

        for problem, configs in zip(asked, picks, strict=True):
            text = model_queries.explain(project, by_variant[problem.variant], problem, configs[0])
            click.echo(f"\n{text}", err=style != "table")  # CSV and JSON must stay parseable


def _print_picks(
    problems: Sequence[ProblemLike], picks: Sequence[Sequence[Config]], style: str
) -> None:
    """Print the sizes, then the axes, and last any tags that tell named problems apart."""
    variants = dict.fromkeys(problem.variant for problem in problems)
    dims = dict.fromkeys(name for v in variants for name in (v.dims[:3] if v.has_shape else v.dims))
    axes = in_axis_order({axis for configs in picks for config in configs for axis in config.axes})
    named: dict[object, Mapping[str, str]] = {
        v: {"op": v.op, **v.tags} for v in variants if not v.has_shape
    }
    names = dict.fromkeys(name for each in named.values() for name in each)
    tags = [name for name in names if len({each.get(name) for each in named.values()}) > 1]
    rows = (
        (
            *map(problem.dims.get, dims),
            *map(config.axes.get, axes),
            *map(named.get(problem.variant, {}).get, tags),
        )
        for problem, configs in zip(problems, picks, strict=True)
        for config in configs
    )
    print_table([*dims, *axes, *tags], rows, style)
