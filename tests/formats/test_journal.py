"""The journal's typed reader gives exactly what the general table reader gives for it."""

import datetime as dt
import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tilewright.core.errors import TilewrightError
from tilewright.formats import journal
from tilewright.formats.journal import read_journal
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results

H100_DAY = Path(__file__).parents[2] / "examples" / "h100-daily.jsonl.gz"
ROW = {
    "format": "tilewright-results", "format_version": 1, "date": "2026-03-14", "target": "h100",
    "arch": "sm_90", "cu_count": 132, "host": "node1", "compiler": None, "version": "v1",
    "measured_at": "2026-03-14T02:00:00.250+02:00", "problem": "gemm:fp16:rcr:2048x64x32",
    "family": "triton", "config": {"warps": 4, "tile_m": 64, "split_k": 2}, "status": "ok",
    "error": None, "time_us": 5.94, "samples_us": [5.9, 5.94, 6.0], "disturbed": False,
    "rel_error": 3.1e-05, "occupancy": 1,
}  # fmt: skip


def line(**changes):
    return json.dumps(ROW | changes) + "\n"


@pytest.fixture
def schema_only(monkeypatch):
    """Fails the test if a journal is handed to the general reader."""
    monkeypatch.setattr(journal, "read_native", lambda *_: pytest.fail("read as a table"))


def assert_reads_as_a_table_would(path):
    typed, general = (read(path, ReadOptions()) for read in (read_results, read_native))
    assert_frame_equal(typed.frame, general.frame, check_column_order=False, check_exact=True)
    assert (typed.axes, typed.notices) == (general.axes, general.notices)
    # A quarantined row's id includes this text.
    some = pl.Series([row % 2 for row in range(len(typed.frame))]) == 1
    assert typed.table.rows_as_json(some).equals(general.table.rows_as_json(some))


def test_values_keep_their_types(write, schema_only):
    [row] = read_journal(write(line())).frame.to_dicts()
    assert row["measured_at"] == dt.datetime(2026, 3, 14, 0, 0, 0, 250_000)
    assert (row["date"], row["m"], row["split_k"]) == (dt.date(2026, 3, 14), 2048, 2)
    assert row["config"] == '{"tile_m":64,"warps":4,"split_k":2}'
    assert (row["time_us"], row["samples_us"], row["fault"]) == (5.94, [5.9, 5.94, 6.0], None)


def test_a_recorded_day(write, schema_only):
    lines = gzip.decompress(H100_DAY.read_bytes()).splitlines(keepends=True)
    assert_reads_as_a_table_would(write(b"".join(lines[::20])))


@pytest.mark.parametrize(
    "second",
    [
        line(status="crashed", error=" it\ndied ", time_us=None, samples_us=None),
        line(config='{"tile_m":16}', measured_at=None, notes="replayed"),
        line(config={"pad": True, "alpha": 1.0, "unset": None, "shape": [1, 2], "id": "007"}),
        line(time_us=5, host="None", version="", rel_error=float("inf")),
        line()[:90],
        "[1, 2]\n",
        "\n# rerun\n" + line(),
    ],
    ids=["failure", "replayed", "axes", "odd_values", "torn", "not_an_object", "comment"],
)
def test_rows_that_fit_the_schema(write, schema_only, second):
    assert_reads_as_a_table_would(write(line() + second))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"time_us": "fast"}, "cannot read time_us 'fast'"),
        ({"time_us": True}, "cannot read time_us 'true'"),
        ({"samples_us": [1, "x"]}, "cannot read samples_us"),
        ({"samples_us": 5}, None),
        ({"samples_us": [5, 5.5]}, None),
        ({"date": "14 Mar 2026"}, None),
        ({"date": "2026-02-30"}, "cannot read date"),
        ({"problem": "gemm:fp16:rcr:0x1x1"}, "m is 0"),
        ({"config": {"tile_m": 1.5}}, "tile_m is 1.5"),
        ({"cu_count": 2**70}, "cannot read cu_count"),
        ({"status": "PASS"}, None),
        ({"status": ["ok"]}, None),
        ({"stages": 3}, None),
    ],
    ids=str,
)
def test_an_edited_row_is_read_or_explained(write, changes, fault):
    path = write(line() + line(**changes))
    assert_reads_as_a_table_would(path)
    first, second = read_journal(path).frame["fault"]
    assert first is None
    assert fault in second if fault else second is None


@pytest.mark.parametrize("first", [line(), line(stages=3)], ids=["as_written", "edited"])
def test_an_unfinished_last_line_is_left_to_the_runner_but_quarantined_by_import(write, first):
    path = write(first + line()[:90])
    results = read_journal(path)
    assert results.frame["line"].to_list() == [1] and len(results.table.frame) == 1
    assert read_results(path, ReadOptions()).frame["fault"][1].startswith("not a JSON object")


@pytest.mark.parametrize(
    ("content", "message"), [(line(format_version=99), "Upgrade"), (line()[:90], "is empty")]
)
def test_refusals(write, content, message):
    with pytest.raises(TilewrightError, match=message):
        read_journal(write(content))
