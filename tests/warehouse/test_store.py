import os
import shutil
import subprocess
import sys

import duckdb
import polars as pl
import pytest

from warehouse import record, schema, store
from warehouse.loads import read_load
from warehouse.reading import reading, run_query
from workloads.errors import TilewrightError

HEADER = "target,date,m,n,k,time_us\n"
ONE, TWO = "h100,2026-01-05,8,8,64,5\n", "h100,2026-01-06,8,8,64,6\n"
COUNT = "SELECT count(*) FROM results"


def test_an_empty_home_has_empty_views_and_stays_absent(home, ask):
    assert ask(COUNT) == [(0,)]
    assert not home.root.exists()


def test_the_same_rows_again_add_nothing_whatever_the_file(home, add, ask):
    add(HEADER + ONE)
    before = record.files(home), home.database.resolve()
    assert add(HEADER + ONE, name="copy.csv").is_empty()
    assert (record.files(home), home.database.resolve()) == before


def test_a_grown_file_adds_its_new_rows_true_repeats_too(add, ask):
    add(HEADER + ONE)
    add(HEADER + ONE + TWO + ONE)
    assert ask("SELECT line FROM results ORDER BY 1") == [(2,), (3,), (4,)]


def test_an_undated_file_is_the_same_on_another_day(home, load, ask, tmp_path):
    store.add_loads(home, [load("target,m,n,k,time_us\nh100,8,8,8,1\n").rows])
    os.utime(tmp_path / "results.csv", (1.7e9, 1.7e9))
    store.add_loads(home, [read_load(tmp_path / "results.csv").rows])
    assert ask(COUNT) == [(1,)]


def test_a_rows_identity_never_changes(add, ask):
    add(HEADER + ONE)
    assert ask("SELECT row_id::VARCHAR FROM measurements") == [
        ("6c248f11-17bd-9839-d43a-ffa2a98ee095",)
    ]


def test_an_open_reader_blocks_nothing_and_keeps_its_view(home, add, ask):
    add(HEADER + ONE)
    script = (
        "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(flush=True);"
        f"input(); print(c.execute({COUNT!r}).fetchall())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, home.database], **pipes) as notebook:
        notebook.stdout.readline()
        add(HEADER + TWO)
        assert ask(COUNT) == [(2,)]
        assert notebook.communicate("\n")[0].strip() == "[(1,)]"


def test_the_record_alone_rebuilds_everything(home, add, ask):
    add(HEADER + ONE + "h100,2026-01-05,8,8,64,-1\n")
    add(HEADER + TWO)
    before = ask("FROM measurements ORDER BY row_id")
    shutil.rmtree(home.work)
    shutil.rmtree(home.snapshots)
    assert ask("FROM measurements ORDER BY row_id") == before


@pytest.mark.parametrize("name", ["results.duckdb", "work/loader.duckdb"])
@pytest.mark.parametrize("kept", [0, 100, 20_000])
def test_a_damaged_database_names_a_cure_that_works(home, add, ask, name, kept):
    add(HEADER + ONE)
    (path := home.root / name).chmod(0o644)
    os.truncate(path, kept)
    with pytest.raises(TilewrightError, match="builds them again"):
        ask(COUNT)
        add(HEADER + TWO)
    shutil.rmtree(home.work)
    shutil.rmtree(home.snapshots)
    assert ask(COUNT) == [(1,)]


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_file_of_the_record_is_named(home, add, ask, kept):
    add(HEADER + ONE)
    [path] = record.files(home)
    os.truncate(path, kept)
    shutil.rmtree(home.work)
    shutil.rmtree(home.snapshots)
    with pytest.raises(TilewrightError, match=f"{path.name} is damaged"):
        ask(COUNT)


def test_a_read_only_copy_of_the_record_is_answered_in_full(home, add, ask, monkeypatch):
    add(HEADER + ONE)
    shutil.rmtree(home.snapshots)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write whatever the mode
    assert ask(COUNT) == [(1,)]
    assert not home.snapshots.exists()


def test_a_load_cut_off_before_publishing_is_published_next(home, add, ask, monkeypatch):
    add(HEADER + ONE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfile", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        add(HEADER + TWO)
    assert ask(COUNT) == [(2,)]


def test_unstored_loads_can_be_previewed(home, add, load, ask):
    add(HEADER + ONE)
    with reading(home, [load(HEADER + ONE + TWO).rows]) as connection:
        assert connection.execute(COUNT).fetchall() == [(2,)]
    assert ask(COUNT) == [(1,)]


def test_a_migration_keeps_the_rows_and_an_older_release_refuses_it(home, add, tmp_path):
    add(HEADER + ONE)
    later = shutil.copytree(schema.SQL / "migrations", tmp_path / "migrations")
    (later / "9999_power.sql").write_text("ALTER TABLE measurements ADD COLUMN watts DOUBLE;")
    with duckdb.connect(home.work / "loader.duckdb") as connection:
        schema.migrate(connection, later)
        schema.migrate(connection, later)
        assert connection.execute("SELECT time_us, watts FROM measurements").fetchall() == [
            (5, None)
        ]
    with pytest.raises(TilewrightError, match="Upgrade"):
        store.refresh(home)


def test_a_record_from_a_newer_release_is_refused(home, add):
    add(HEADER + ONE)
    newer = {"format": "tilewright-record", "format_version": "99"}
    with (home.record / "measurements" / "later.parquet").open("wb") as file:
        pl.DataFrame({"a": [1]}).write_parquet(file, metadata=newer)
    with pytest.raises(TilewrightError, match="Upgrade"):
        store.refresh(home)


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM measurements", "COPY results TO 'x.csv'", "SELECT 1; SELECT 2", "SELEKT", ""],
)
def test_a_users_query_can_only_read(home, add, query):
    add(HEADER + ONE)
    with reading(home) as connection, pytest.raises(TilewrightError):
        run_query(connection, query)


def test_a_query_can_give_any_type(home):
    with reading(home) as connection:
        names, [row] = run_query(connection, "SELECT now() AS at, 1.5 AS x, [1] AS l")
    assert (names, row[2]) == (["at", "x", "l"], [1])
