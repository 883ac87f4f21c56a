"""Named problems in the warehouse, and rows from before each model had its own target."""

import json

import polars as pl
import pytest

from tests.warehouse.made_up import load_of, row
from tilewright.formats.problems import ReadOptions
from tilewright.warehouse import comparison, queries, record, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.loads import ImportOverrides, read_load
from tilewright.warehouse.new_rows import new_rows
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project
from tilewright.workflows.regressions.findings import describe_finding, open_findings

HEADER = "date,version,target,op,dtype,rows,cols,causal,split_k,programs,flops,time_us\n"
HISTORY = [
    f"2026-01-0{day},v{day},h200,scan,int4,8,64,true,0,4,,{time}\n"
    for day, time in enumerate([10, 10, 10, 10, 12, 12], 1)
]
OTHERS = [
    "2026-01-01,v1,h200,scan,int4,8,64,false,0,2,5e6,5\n",
    "2026-01-01,v1,h200,scan,int4,8,0,false,0,2,5e6,5\n",
    "2026-01-01,v1,h200,scan,int4,8,65,false,0,-2,5e6,5\n",
    "2026-01-01,v1,h200,scan,int4,8,66,false,0,2,5e12,5\n",
]


def read(folder, *dims):
    (path := folder / "scan.csv").write_text("".join([HEADER, *HISTORY, *OTHERS]))
    overrides = ImportOverrides(defaults=ReadOptions(dims=dims, tags=("causal",)))
    return read_load(path, overrides).rows


@pytest.fixture(scope="module")
def named_home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("named"))
    loads = [read(home.root, "rows", "cols"), load_of(row(out_dtype="fp16", bias=False))]
    store.add_loads(home, loads)
    return home


@pytest.fixture
def connection(named_home):
    with connect_readonly(named_home) as connection:
        yield connection


@pytest.mark.parametrize("view", ["results", "best_configs"])
def test_the_views_give_the_sizes_and_tags_of_every_op(connection, view):
    query = f"SELECT DISTINCT family, m, tflops > 0, dims, tags FROM {view} ORDER BY ALL"
    measured, unknown, gemm = connection.execute(query).fetchall()
    sizes = '{"rows":8,"cols":64}'
    assert measured == ("scan", None, True, sizes, '{"causal":"false","dtype":"int4"}')
    assert unknown[:4] == ("scan", None, None, sizes)
    assert json.loads(gemm[3]) == {"m": 8, "n": 64, "k": 64, "batch": 1}
    assert json.loads(gemm[4]).items() >= {"dtype": "fp16", "layout": "rcr", "bias": False}.items()


def test_only_rules_that_hold_for_any_kernel_apply(connection):
    reasons = connection.execute("SELECT reason FROM quarantine ORDER BY line").fetchall()
    assert [reason[:12] for (reason,) in reasons] == [
        "cols is 0, a",
        "programs is ",
        "the speed is",
    ]


def test_each_variant_has_its_own_newest_version_and_training_gets_the_work(connection):
    rows = queries.current_instances(connection, "h200")
    assert rows["version", "age", "programs", "flops"].rows() == [
        ("v1", 0, 2, 5e6),
        ("v6", 0, 4, None),
    ]


def test_another_order_of_the_sizes_is_the_same_problem(named_home, tmp_path):
    added = store.preview_loads(named_home, [read(tmp_path, "cols", "rows")])
    assert added["timings"].sum() == 0


@pytest.mark.parametrize(("dims", "warnings"), [(("rows",), 1), (("cols", "rows"), 0)])
def test_a_stored_size_that_is_read_as_an_axis_gets_a_warning(
    named_home, tmp_path, capsys, dims, warnings
):
    store.preview_loads(named_home, [read(tmp_path, *dims)])
    assert capsys.readouterr().err.count("cols is tuned here, but is a size of") == warnings


def test_a_named_problem_regresses_and_compares(named_home, connection):
    [finding] = open_findings(named_home).to_dicts()
    assert finding["dims"] == '{"rows":8,"cols":64}'
    assert 'scan:causal=true:dtype=int4:rows=8:cols=64 {"split_k":0}: 20.0%' in describe_finding(
        finding
    )
    sides = comparison.find_sides(connection, ("v4", "v5"), None, {"op": "scan", "dtype": "int4"})
    compared = comparison.compare(connection, sides, None, comparison.ComparisonCriteria())
    assert compared.rows["problem", "speedup"].rows() == [(finding["problem"], 10 / 12)]


def test_old_rows_of_no_known_model_serve_any_and_are_not_stored_again(home, query_rows):
    with connect_readonly(home) as connection:
        [old, new] = (next(new_rows(connection, [load_of(row(m=m))])) for m in (1, 2))
    record.append(
        home, "measurements", pl.concat([old.drop("schema_version"), new], how="diagonal")
    )
    project = Project.open(home)
    assert project.target_with_results("h200").name == "h100"
    assert project.target("h100").admits("NVIDIA H200", "sm_90", 132)
    store.add_loads(home, [load_of(*(row(m=m, target="h200") for m in (1, 2, 3)))])
    stored = query_rows("SELECT target, m FROM results ORDER BY ALL")
    assert stored == [("h100", 1), ("h100", 2), ("h200", 2), ("h200", 3)]
