"""Finds a suite from its name, a problem's key, or the path of a model or a file of shapes."""

from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import Family
from tilewright.core.model_options import NO_MODEL_OPTIONS, ModelOptions
from tilewright.core.ops import OPS, is_named_key, op_name, parse_problem
from tilewright.core.ops.base import Problem, Shape
from tilewright.formats.problems import ReadOptions
from tilewright.formats.shapes import read_shapes
from tilewright.suites import SUITES, SuiteSource
from tilewright.suites.fitting import fit_to_families
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.project import Project
from tilewright.workflows.settings import SuiteSettings

_NAME_BY_LOWER_CASE = {name.lower(): name for name in SUITES}


def find_suite(
    text: str,
    defaults: ReadOptions,
    folder: Path = Path(),
    model: ModelOptions = NO_MODEL_OPTIONS,
    declared: Mapping[str, SuiteSettings] | None = None,
    families: Sequence[Family] = (),
) -> SuiteSource:
    """Return the suite that is built in or `declared` as `text`, or else read that file or key.

    A file is relative to `folder`. A model's or a server log's path may end in options, such as
    `,tp=4`, which win over `model`. Named problems are put in the form that `families` take.
    """
    name, declared = text.strip(), declared or {}
    if built_in := _NAME_BY_LOWER_CASE.get(name.lower()):
        return SuiteSource(built_in)
    if is_path(text, declared):
        source = _read_suite(text, defaults, folder, model, [*SUITES, *declared], families)
    elif name in declared:
        source = SuiteSource(name, tuple(declared[name].problems().items()))
    else:
        source = SuiteSource((problem := parse_problem(name)).key, ((problem, 1.0),))
    return fit_to_families(source, families)


def is_path(text: str, declared: Container[str]) -> bool:
    """Return whether `text` stands for a file, being neither a suite's name nor a problem's key."""
    if (name := text.strip()) in declared or name.lower() in _NAME_BY_LOWER_CASE:
        return False
    op, *fields = name.split(":")
    return "/" in op or not (is_named_key(name) or (op_name(op) in OPS and len(fields) > 1))


def _read_suite(
    text: str,
    defaults: ReadOptions,
    folder: Path,
    model: ModelOptions,
    names: Sequence[str],
    families: Sequence[Family],
) -> SuiteSource:
    if not (folder / Path(text).expanduser()).exists():
        text, model = model.with_suffix(text)
    path = folder / Path(text).expanduser()
    if not path.exists():
        if path.suffix:
            raise TilewrightError(f"There is no file {path}, and no built-in suite of that name.")
        raise TilewrightError(
            f"{unknown_name_error('suite', text, names)} Or give a file of shapes, or the path "
            "of a model's config.json."
        )
    shapes = read_shapes(path, defaults, model, families)
    notices = tuple(f"{path}: {notice}" for notice in shapes.notices)
    return SuiteSource(f"{path.resolve()}{model.suffix}", shapes.entries, notices, shapes.is_model)


def require_a_model(model: ModelOptions, suites: Iterable[SuiteSource]) -> None:
    """Raise if flags such as --tp were given with no model, since they would change nothing."""
    if model.given and not any(suite.is_model for suite in suites):
        raise TilewrightError(
            f"--{next(iter(model.given))} is for a suite that is a model's config.json."
        )


def family_suite(family: Family) -> SuiteSource:
    """Return the problems that a family brings with it."""
    if not family.suite:
        raise TilewrightError(f"{family.name} has no suite of its own. Give a file of its sizes.")
    return SuiteSource(f"family {family.name}", tuple(family.suite().items()))


def suite_to_show(project: Project, name: str, options: RunOptions) -> SuiteSource:
    """Return a suite as a run with these options would read it. A family's name gives its own."""
    registry, declared = project.families, project.settings.suites
    if name in registry and name not in declared and not Path(name).is_file():
        return family_suite(registry[name])
    names = [registry.parse(name) for name in (options.family or "").split(",") if name]
    if not names and is_path(name, declared):
        names = list(registry.providers)
    families = [registry[name] for name in names]
    model = options.model_options
    source = find_suite(name, options.read_options, Path(), model, declared, families)
    require_a_model(model, [source])
    return source


def of_op(weights: Mapping[Problem, float], op: str | None) -> Mapping[Problem, float]:
    """Return the problems of a suite that `--op` leaves."""
    kept = {problem: weight for problem, weight in weights.items() if op in (None, problem.op)}
    if op and not kept:
        ops = ", ".join(dict.fromkeys(problem.op for problem in weights))
        raise TilewrightError(f"The suite has no problem of {op}. Its ops: {ops}.")
    return kept


def problem_table(weights: Mapping[Problem, float]) -> tuple[list[str], list[list[object]]]:
    """Return the columns and rows of a suite. Named sizes and tags keep their own names."""
    rows = []
    for problem in weights:
        variant = problem.variant
        tags = (
            {"dtype": variant.dtype, "layout": variant.layout}
            if variant.has_shape
            else variant.tags
        )
        rows.append({**tags, **problem.dims})
    built_in = ["dtype", "layout", *Shape._fields] * any(p.variant.has_shape for p in weights)
    names = list(dict.fromkeys([*built_in, *(name for row in rows for name in row)]))
    # The key holds everything, so a size that has the name of another column needs none.
    names = [name for name in names if name not in ("op", "weight", "problem")]
    for row, problem in zip(rows, weights, strict=True):
        if problem.variant.has_shape and problem.variant.scaling != "none":
            row["scaling"] = problem.variant.scaling  # shown only where experts have the column
    return ["op", *names, "weight", "problem"], [
        [problem.op, *map(row.get, names), int(weight) if weight % 1 == 0 else weight, problem.key]
        for row, (problem, weight) in zip(rows, weights.items(), strict=True)
    ]
