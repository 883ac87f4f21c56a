import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest

from tests.warehouse.made_up import row
from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.warehouse import loader, schema, snapshots
from tilewright.warehouse.reading import connect_readonly

COUNT = "SELECT count(*) FROM results"
SHELL = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1])
connection.execute(sys.argv[2])
print(flush=True)
input()
"""


@pytest.fixture
def history(store_rows):
    """Store enough rows that one more is a small load, for which the spare is reused."""
    store_rows(*(row(m=m) for m in range(1, 301)))


@pytest.fixture
def copies(history, monkeypatch):
    made, copy = [], shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: made.append(copy(*paths)))
    return made


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open")
def test_a_reader_keeps_its_file_unchanged_and_costs_one_copy(home, store_rows, query_rows, copies):
    store_rows(row(day=6))
    assert not copies
    with (
        duckdb.connect(home.database, read_only=True) as notebook,
        home.database.open("rb") as file,
    ):
        before = file.read()
        for day in (7, 8, 9, 10):
            store_rows(row(day=day))
        assert query_rows(COUNT) == [(305,)]
        assert notebook.execute(COUNT).fetchall() == [(301,)]
        assert os.pread(file.fileno(), 2 * len(before), 0) == before
    assert len(copies) == 1


def test_a_hard_link_is_left_alone_and_an_old_name_leads_to_the_newest(home, store_rows, history):
    first = home.database.resolve()
    (backup := home.root / "backup").hardlink_to(first)
    before = backup.read_bytes()
    store_rows(row(day=6))
    second = home.database.resolve()
    store_rows(row(day=7))
    store_rows(row(day=8))
    assert backup.read_bytes() == before
    with duckdb.connect(second, read_only=True) as late:
        assert late.execute(COUNT).fetchall()[0][0] >= 301


@contextmanager
def shell_for_writing(home, statement):
    """Hold the snapshot open for writing, as root can whatever the file's mode."""
    home.database.chmod(0o644)
    command = [sys.executable, "-c", SHELL, home.database, statement]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout.readline()
        yield
        shell.communicate(b"\n")


@pytest.mark.parametrize("statement", ["SELECT 1", "DELETE FROM measurements; CHECKPOINT"])
def test_a_shell_that_opens_it_for_writing_harms_no_one(home, store_rows, query_rows, statement):
    store_rows(row())
    with shell_for_writing(home, statement):
        assert query_rows(COUNT) == [(1,)]
        store_rows(row(day=6))
    assert query_rows(COUNT) == [(2,)]


def test_a_snapshot_that_was_cut_short_is_replaced(home, store_rows, query_rows):
    store_rows(row())
    for kept in (0, 20_000):
        home.database.chmod(0o644)
        os.truncate(home.database, kept)
        assert query_rows(COUNT) == [(1,)]


def test_a_load_cut_off_at_any_step_of_publishing_is_published_next(
    home, store_rows, query_rows, history, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    steps = [(snapshots, "_is_unopened"), (loader, "_summarise_instances"), (Path, "symlink_to")]
    for count, step in enumerate([*steps, (shutil, "move")], 301):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*step, interrupt)
            store_rows(row(m=count))
        with duckdb.connect(home.database, read_only=True) as notebook:
            assert notebook.execute(COUNT).fetchall() == [(count - 1,)]
        with file_lock(home.lock("warehouse")):  # nor does a reader wait for a writer
            assert query_rows(COUNT) == [(count - 1,)]
        assert query_rows("SELECT count(*) FROM best_configs") == [(count,)]


def test_on_a_full_disk_queries_go_on_and_no_load_is_lost(
    store_rows, query_rows, monkeypatch, capsys
):
    def fail(*_, **__):
        raise duckdb.TransactionException("No space left on device")

    store_rows(row())
    with monkeypatch.context() as patch:
        patch.setattr(loader, "_load_missing_files", fail)
        with pytest.raises(TilewrightError, match="make room"):
            store_rows(row(day=6))
        assert query_rows(COUNT) == [(1,)]
    assert "No space" in capsys.readouterr().err
    assert query_rows(COUNT) == [(2,)]


def test_loads_at_the_same_time_are_all_stored_once(store_rows, query_rows):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda day: store_rows(row(day=day)), [1, 2, 3, 3]))
    assert query_rows(COUNT) == [(3,)]


def test_a_migration_keeps_the_rows_and_an_older_release_refuses_it(
    store_rows, query_rows, monkeypatch
):
    store_rows(row())
    scripts = schema._scripts
    later = {"migrations/*.sql": ["ALTER TABLE measurements ADD COLUMN watts DOUBLE"]}
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_scripts", lambda name: scripts(name) + later.get(name, []))
        assert query_rows("SELECT time_us, watts FROM measurements") == [(5, None)]
    with pytest.raises(TilewrightError, match="Upgrade"):
        query_rows(COUNT)


def test_only_a_change_to_the_sql_itself_makes_a_snapshot_stale(home, store_rows, monkeypatch):
    def is_up_to_date_after(old, new):
        def edited(pattern):
            return [script.replace(old, new) for script in scripts(pattern)]

        monkeypatch.setattr(schema, "_scripts", edited)
        return snapshots.is_up_to_date(home)

    store_rows(row())
    scripts = schema._scripts
    assert is_up_to_date_after("-- ", "-- it's reworded\n  -- ")
    assert is_up_to_date_after("# The", "# Reworded. The")
    assert not is_up_to_date_after("list_median", "list_avg")
    assert not is_up_to_date_after("'%.6e'", "'%.6e -- in a string'")
    assert not is_up_to_date_after("The driver's version", "Which driver")
    with connect_readonly(home) as connection:
        query = "SELECT DISTINCT comment FROM duckdb_columns() WHERE column_name = 'driver'"
        assert ("Which driver.",) in connection.execute(query).fetchall()
