import datetime as dt
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from click.testing import CliRunner

from tests.warehouse.made_up import load_of, row
from tilewright.cli.rebuild import rebuild
from tilewright.core.errors import TilewrightError
from tilewright.warehouse import record, store
from tilewright.warehouse.reading import connect_readonly, run_query, run_query_as_frame

ONE, TWO = row(5), row(6, day=6)
COUNT = "SELECT count(*) FROM results"


def test_an_empty_home_has_empty_views_and_stays_absent(home, query_rows):
    assert query_rows(COUNT) == [(0,)]
    assert store.preview_loads(home, [load_of(ONE)])["timings"].to_list() == [1]
    assert not home.root.exists()


def test_the_same_rows_again_add_nothing_whatever_the_file(home, store_rows):
    store_rows(ONE)
    before = record.list_files(home), home.database.resolve()
    assert store.add_loads(home, [load_of(ONE, source="/copy.csv")]).is_empty()
    assert (record.list_files(home), home.database.resolve()) == before


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_grown_file_adds_its_new_rows_true_repeats_too(home, query_rows, monkeypatch, batch_rows):
    monkeypatch.setattr(record, "BATCH_ROWS", batch_rows)
    added = store.add_loads(home, [load_of(ONE), load_of(ONE), load_of(ONE, TWO, ONE)])
    assert query_rows("SELECT line FROM results ORDER BY 1") == [(2,), (3,), (4,)]
    assert added.rows() == query_rows("FROM loads ORDER BY load_id, date")
    assert added["load_id"].n_unique() == 2
    assert len(record.list_files(home)) == (2 if batch_rows == 1 else 1)


def test_an_undated_file_is_the_same_on_another_day(store_rows):
    assert store_rows(row(day=5, date_assumed=True))
    assert not store_rows(row(day=9, date_assumed=True))


def test_a_rows_identity_never_changes(home, load, query_rows):
    text = "target,date,m,n,k,time_us\nh100,2026-01-05,8,8,64,5\n"
    store.add_loads(home, [load(text).rows])
    assert query_rows("SELECT row_id::VARCHAR FROM measurements") == [
        ("6c248f11-17bd-9839-d43a-ffa2a98ee095",)
    ]


def test_a_decision_is_kept_with_its_subjects(home, query_rows):
    subjects = [{"target": "h100", "date": dt.date(2026, 1, 5)}, {"id": "it's"}]
    store.add_decision(home, "noted", subjects, "why not")
    assert query_rows("SELECT kind, target, subject, reason FROM decisions") == [
        ("noted", "h100", '{"target": "h100", "date": "2026-01-05"}', "why not"),
        ("noted", None, '{"id": "it\'s"}', "why not"),
    ]


def test_the_record_alone_rebuilds_everything(home, store_rows, query_rows):
    store_rows(ONE, row(-1, quarantine_reason="negative"))
    before = query_rows("FROM measurements ORDER BY row_id")
    shutil.rmtree(home.work)
    shutil.rmtree(home.snapshots)
    assert query_rows("FROM measurements ORDER BY row_id") == before


def test_rebuild_trusts_only_the_record_and_needs_one(home, store_rows, query_rows):
    def command():
        return CliRunner().invoke(rebuild, env={"TILEWRIGHT_HOME": str(home.root)})

    assert "no record" in str(command().exception)
    store_rows(ONE)
    store_rows(TWO)
    (home.record / max(record.list_files(home))).unlink()
    result = command()
    assert "lacks 1 of the files" in result.stderr
    assert "timings: 1;" in result.stderr
    assert query_rows(COUNT) == [(1,)]


def test_a_lost_record_is_warned_of_and_its_rows_are_kept(home, store_rows, query_rows, capsys):
    store_rows(ONE)
    shutil.rmtree(home.record)
    assert query_rows(COUNT) == [(1,)]
    assert "lacks 1 of the files" in capsys.readouterr().err


def test_a_home_of_the_first_schema_opens(home, query_rows):
    rows = load_of(ONE).drop("disturbed")
    rows = rows.with_columns(
        row_id=pl.lit("0" * 32), load_id=pl.lit("1"), loaded_at=record.utc_now()
    )
    record.append(home, "measurements", rows)
    old = home.snapshots / "s00000001_0a1b2c3d.duckdb"
    old.parent.mkdir()
    old.write_text("a database with other tables")
    home.database.symlink_to(old)
    assert query_rows("SELECT time_us, disturbed FROM best_configs") == [(5, False)]
    assert old.is_symlink()


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_file_of_the_record_is_named(home, query_rows, kept):
    record.append(home, "measurements", load_of(ONE))
    [name] = record.list_files(home)
    os.truncate(home.record / name, kept)
    with pytest.raises(TilewrightError, match=f"{name} is damaged"):
        query_rows(COUNT)


def test_a_record_from_a_newer_release_is_refused(home, query_rows, monkeypatch):
    record.append(home, "measurements", load_of(ONE).with_columns(load_id=pl.lit("1"), watts=700))
    with pytest.raises(TilewrightError, match=r"watts.*Upgrade"):
        query_rows(COUNT)
    monkeypatch.setattr(record, "RECORD_VERSION", 0)
    with pytest.raises(TilewrightError, match=r"record format 1.*Upgrade"):
        query_rows(COUNT)


def test_a_read_only_copy_of_the_record_is_answered_in_full(home, store_rows, monkeypatch):
    store_rows(ONE, TWO)
    shutil.rmtree(home.snapshots)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write whatever the mode
    with connect_readonly(home) as connection:
        assert connection.execute("SELECT time_us FROM best_configs").fetchall() == [(5.5,)]
    assert not home.snapshots.exists()


def test_a_users_query_can_only_read(home):
    queries = "DELETE FROM measurements", "COPY results TO 'x.csv'", "SELECT 1; SELECT 2", "SELEKT"
    with connect_readonly(home) as connection:
        for query in (*queries, ""):
            for run in (run_query, run_query_as_frame):
                with pytest.raises(TilewrightError):
                    run(connection, query)


def test_a_query_can_give_any_type(home):
    with connect_readonly(home) as connection:
        names, [found] = run_query(connection, "SELECT now() AS at, 1.5 AS x, [1] AS l")
    assert (names, found[2]) == (["at", "x", "l"], [1])


def test_a_query_with_parameters_gives_a_frame(home, store_rows):
    store_rows(ONE, TWO)
    with connect_readonly(home) as connection:
        frame = run_query_as_frame(
            connection, "SELECT m, time_us FROM results WHERE time_us > ?", 5
        )
        assert frame.to_dicts() == [{"m": 8, "time_us": 6}]
        assert "results" in run_query_as_frame(connection, "SHOW TABLES")["name"]


def test_connections_share_no_state(home, store_rows):
    for _ in ("empty", "published"):
        for _ in range(2):
            with connect_readonly(home) as first, connect_readonly(home) as second:
                first.execute("CREATE TEMP TABLE scratch (x INT)")
                second.execute("CREATE TEMP TABLE scratch (x INT)")
                settings = first.execute("SELECT current_setting('temp_directory')").fetchall()
                assert settings == [("",)]
        store_rows(ONE)


READER = """
import os, sys
from pathlib import Path
from tilewright.warehouse import queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly, run_query

def read(folder):
    with connect_readonly(Home(Path(folder))) as connection:
        print(
            run_query(connection, "SELECT count(*) FROM results")[1],
            list(queries.stored_targets(connection)),
            queries.current_policies(connection, "h100"),
            queries.wrong_instances_by_family(connection, "h100"),
            flush=True,
        )

read(sys.argv[1])
read(sys.argv[2])
if child := os.fork():
    print(os.waitpid(child, 0)[1], {"numpy", "pandas", "polars", "pyarrow"} & set(sys.modules))
else:
    read(sys.argv[2])
"""


def test_reading_imports_no_dataframe_library_and_survives_a_fork(home, store_rows, tmp_path):
    store_rows(ONE, wrong := row(m=9, status="wrong"))
    command = [sys.executable, "-c", READER, tmp_path / "absent", home.root]
    output = subprocess.check_output(command, text=True, timeout=60)
    stored = f"[(1,)] ['h100'] {{}} { {'toy': [(wrong['problem'], wrong['config'])]} }"
    assert output.splitlines() == ["[(0,)] [] {} {}", stored, stored, "0 set()"]
