import datetime as dt
from pathlib import Path

import pytest

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family, parse_axes
from tilewright.core.ops.named import NamedProblem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.formats.problems import ReadOptions
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.suites.fitting import in_stored_order
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.resolve import resolve_options
from tilewright.workflows.daily.search_space import build_search_space
from tilewright.workflows.project import Project
from tilewright.workflows.suites import find_suite, problem_table

DIMS = ("rows", "ROWS")
NORM = Family(
    "mine", "norm", ("cpu",), parse_axes({"BLOCK": [1, 2]}), user_defined=True, dims=DIMS,
    tags={"dtype": ("fp16", "bf16")},
    bytes_moved=lambda problem: problem.dims["rows"],
    suite=lambda: {NamedProblem.of("norm", {"rows": 1, "ROWS": 2}, {"dtype": "fp16"}): 1.0},
)  # fmt: skip


def read(text, families=(), **options):
    Path("sizes").write_text(text)
    source = find_suite("sizes", ReadOptions(**options), families=families)
    return {problem.key: weight for problem, weight in source.load().weights.items()}


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("ROWS,rows,dtype,calls\n2,8,float16,3\n2,8,fp16,4", {"op": "norm", "dims": DIMS}),
        ("Sizes\n\nop;rows;ROWS;Count\nnorm;8;2;7", {"dims": DIMS, "dtype": "fp16"}),
        ("problem,count\nnorm:dtype=fp16:rows=8:ROWS=2,7", {}),
        ("problem,count\nother:dtype=fp16:rows=8:ROWS=2,7", {"op": "norm"}),
        ("# calls\nnorm:dtype=half:rows=8:ROWS=2 6\nnorm:rows=8:ROWS=2:dtype=fp16", {}),
        ("ROWS,rows,dtype,count\n2,8,fp16,7", {"families": [NORM]}),
        ('{"problem": "my.norm.kernel:dtype=fp16:x=y:ROWS=2:D=5:rows=8", "calls": 7}',
         {"families": [NORM]}),
    ],
)  # fmt: skip
def test_every_form_of_a_suite_gives_the_same_problem_and_calls(text, options):
    assert read(text, **options) == {"norm:dtype=fp16:rows=8:ROWS=2": 7}


@pytest.mark.usefixtures("project")
def test_a_tag_that_a_table_lacks_takes_each_of_the_family_s_values():
    assert read("rows,ROWS,count\n8,2,6", [NORM]) == {
        "norm:dtype=fp16:rows=8:ROWS=2": 3,
        "norm:dtype=bf16:rows=8:ROWS=2": 3,
    }
    assert list(read("m,n,k\n8,8,8", [NORM])) == ["gemm:fp16:rcr:8x8x8"]


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("rows,cols\n8,2", {}, "--dims rows,cols"),
        ("rows,cols\n8,2", {"dims": ("rows", "cols")}, "--op"),
        ("rows,cols\n8,2", {"op": "x", "dims": ("rows", "width")}, "rows, width"),
        ("rows,cols\n8,2\n8,2.5", {"op": "x", "dims": ("rows", "cols")}, "line 3.*cols is '2.5'"),
        ("rows,cols\n0,2", {"op": "x", "dims": ("rows", "cols")}, "line 2.*rows is 0"),
    ],
)
def test_a_mistake_in_a_table_is_named(text, options, message):
    with pytest.raises(TilewrightError, match=message):
        read(text, **options)


def test_a_key_is_a_suite_and_is_shown_under_its_own_names():
    source = find_suite("norm:ROWS=2:rows=8:causal='1'", ReadOptions())
    columns, [row] = problem_table(source.load().weights)
    assert columns == ["op", "causal", "ROWS", "rows", "weight", "problem"]
    assert row[:5] == ["norm", "1", 2, 8, 1]
    [(problem, _)] = source.entries
    assert in_stored_order(problem, {("norm", frozenset(DIMS)): DIMS}).sizes == (8, 2)


@pytest.fixture
def resolve(project, monkeypatch):
    """Resolve a run in a project that has `NORM` and only a small built-in suite."""
    monkeypatch.setattr(FamilyRegistry, "names_on", lambda *_: ["cpu_splitk", "mine"])
    monkeypatch.setattr("tilewright.workflows.daily.resolve.SUITES", ["odd"])
    monkeypatch.setitem(BUILT_IN_FAMILIES, "mine", NORM)

    def resolve_run(settings="", **flags):
        Path("tilewright.toml").write_text(settings)
        options, cpu = RunOptions(**flags), BUILT_IN_TARGETS["cpu"]
        spec, problem_filter, _ = resolve_options(
            Project.open(project.home), options, cpu, dt.date(2026, 1, 5), {}
        )
        return spec, build_search_space(problem_filter)

    return resolve_run


def test_a_user_s_op_gets_the_mean_weight_unless_it_is_given_one(resolve):
    spec, search_space = resolve()
    assert spec.op_weights["norm"] == pytest.approx(1 / 6)
    assert {op: len(space.weights) for op, space in search_space.spaces.items()}["norm"] == 1
    Path("op_weights.json").write_text('{"gemm": 1, "Norm": 3}')
    spec, _ = resolve(op_caps={"norm": 9})
    assert (spec.op_weights, spec.op_caps) == ({"gemm": 1, "norm": 3}, {"norm": 9})


def test_ranges_in_the_settings_replace_a_family_s_suite_and_its_bytes_limit_the_cost(resolve):
    settings = '[suites.s]\nop = "norm"\nsizes = {ROWS = [1, 2], rows = [5, 1_000_000_000_000]}'
    _, search_space = resolve(settings, op="norm")
    assert {p.sizes for p in search_space.spaces["norm"].weights} == {(5, 1), (5, 2)}
    assert list(search_space.left_out.values()) == [4]
    with pytest.raises(TilewrightError, match="mine takes the sizes rows, ROWS"):
        resolve(suites=["norm:cols=4"], family="mine")
