import datetime as dt

import duckdb
import polars as pl
import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops import OPS, parse_problem
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.results import PROBLEM_COLUMNS, problem_columns
from tilewright.warehouse import schema


@pytest.fixture
def column(write):
    """Reads one column, given as its cells, of a table that is otherwise sound."""

    def column(name, *cells, read=None):
        time = "" if name.startswith("time") else ";time_us"
        rows = [f"m;n;k;{name}{time}", *(f"1;2;3;{cell}{time and ';5'}" for cell in cells)]
        return read_native(write("\n".join(rows)), ReadOptions()).frame[read or name].to_list()

    return column


def test_each_row_may_give_its_time_in_another_unit(write):
    path = write("m,n,k,time_ms,time_us\n1,2,3,2,\n1,2,3,,5\n1,2,3,0.01,7\n")
    assert read_native(path, ReadOptions()).frame["time_us"].to_list() == [2000, 5, 7]


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_an_export_of_the_results_view_reads_back(tmp_path, form):
    axes = {"tile_m": 16, "split_k": 3, "pipeline": 'a,"b"', "pad": True, "alpha": 1.0, "id": "07"}
    config = Config.of(axes).key
    keys = ["scan:causal='1':dtype=int4:m=3:ROWS=5", *(kind.EXAMPLE for kind in OPS.values())]
    problems = [problem_columns(parse_problem(key)) for key in keys]
    stored = pl.from_dicts(problems, PROBLEM_COLUMNS).with_columns(
        **{
            name: pl.when(pl.col("dims").is_null()).then(axes[name])
            for name in ("tile_m", "split_k")
        },
        **{name: pl.lit("x") for name in ("load_id", "source")},
        row_id=pl.lit("0" * 32),
        loaded_at=dt.datetime(2026, 1, 2),
        measured_at=dt.datetime(2026, 1, 2, 3, 4, 5, 6),
        date=dt.date(2026, 1, 2),
        config=pl.lit(config),
        status=pl.lit("ok"),
        time_us=1.125,
        programs=7,
        samples_us=[1.0, 2.0],
    )
    path = tmp_path / f"results.{form}"
    with duckdb.connect() as database:
        schema.create_tables(database)
        database.execute((schema.SQL / "views" / "10_results.sql").read_text())
        database.execute("INSERT INTO measurements BY NAME FROM stored")
        database.execute(f"COPY results TO '{path}'")
    frame = read_native(path, ReadOptions()).frame
    assert frame["fault"].to_list() == [None] * len(keys)
    for name in {*stored.columns} & {*frame.columns}:
        assert frame[name].to_list() == stored[name].to_list()


def test_sizes_describe_only_the_ops_that_take_a_gemms_arguments(column):
    ops = "gemm_universal", "gemm_preshuffle", "gemm_multi_d", "grouped_gemm"
    assert column("op", *ops, read="problem") == [
        "gemm:fp16:rcr:1x2x3",
        "gemm_preshuffle:fp16:rcr:1x2x3",
        "gemm_multi_d:fp16:rcr:1x2x3",
        None,
    ]
    assert "Give a problem column" in column("op", "grouped_gemm", read="fault")[0]


@pytest.mark.parametrize(
    ("name", "cells", "times"),
    [
        ("Time (µs)", ["1.5", "2e3"], [1.5, 2000]),
        ("time_ms", ["0,5", "1,250"], [500, 1250]),
        ("time_us", ["1,250", "1,250.5"], [1250, 1250.5]),
        ("time_us", ["1.250,5", "1\u202f000"], [1250.5, 1000]),
    ],
)
def test_times(column, name, cells, times):
    assert column(name.lower(), *cells, read="time_us") == times


@pytest.mark.parametrize(
    "cell",
    ["2026-03-14", "14/03/2026", "3/14/2026", "14.03.2026", "2026/03/14", "14 Mar 2026", "46095"],
)
def test_dates(column, cell):
    assert column("date", cell) == [dt.date(2026, 3, 14)]


def test_moments_are_in_utc(column):
    cells = "2026-03-14T02:00:00+02:00", "Mar 14 2026 00:00 UTC", "1773446400"
    assert column("measured_at", *cells) == [dt.datetime(2026, 3, 14)] * 3


@pytest.mark.parametrize(("name", "cell"), [("date", "01/02/2026"), ("time_us", "1,250")])
def test_what_could_mean_two_things_stops_the_reading(column, name, cell):
    with pytest.raises(TilewrightError, match=f"line 2: {name} is '{cell}'"):
        column(name, cell)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("time_us", "fast"),
        ("date", "Total"),
        ("date", "March 2026"),
        ("measured_at", "Mar 14 2026 10:00 IST"),
        ("tile_m", "1.5"),
        ("bias", "maybe"),
        ("config", "{broken"),
    ],
)
def test_a_bad_cell_is_a_fault_of_its_row(column, name, cell):
    assert name in column(name, cell, read="fault")[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0,5", "2,125"], ["0.5", "2.125"]),
        (["5E-01", "2.0"], ["0.5", "2"]),
        (["1,024", "8"], ["1024", "8"]),
        (["TRUE", "false"], ["true", "false"]),
        (["007", "12e45", "4"], ['"007"', '"12e45"', "4"]),
    ],
)
def test_other_columns_are_axes(column, cells, values):
    assert column("x", *cells, read="config") == [f'{{"x":{value}}}' for value in values]


def test_ignored_columns_are_not_axes(write):
    path = write("m,n,k,time_us,Run Id,warps\n1,2,3,4,5,6\n")
    assert read_native(path, ReadOptions(), ["Run Id"]).axes == ("warps",)


def test_plain_lines_and_those_after_a_quote_keep_their_numbers(write, monkeypatch):
    monkeypatch.setattr("tilewright.formats.tables.reader._CHUNK_ROWS", 2)
    rows = ["m,n,k,time_us", "1,2,3,1", "1,2,3, 2", "1,2,3,3", '1,2,3,"4"', "", "1,2,3,5"]
    frame = read_native(write("\r\n".join(rows)), ReadOptions()).frame
    assert frame.select("line", "time_us").rows() == [(2, 1), (3, 2), (4, 3), (5, 4), (7, 5)]


def test_a_cut_line_of_json_costs_one_row(write):
    row = '{"m": 1, "n": 2, "k": 3, "time_us": 4}'
    frame = read_native(write(f"{row}\n\n{row[:20]}"), ReadOptions()).frame
    assert frame["line"].to_list() == [1, 3]
    assert frame["fault"].is_null().to_list() == [True, False]
