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
from tilewright.warehouse import schema, snapshots, updating

COUNT = "SELECT count(*) FROM results"
SHELL = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1])
connection.execute(sys.argv[2])
print(flush=True)
input()
"""


@pytest.fixture
def history(keep):
    """Enough rows that one more is a small load."""
    keep(*(row(m=m) for m in range(1, 301)))


@pytest.fixture
def copies(history, monkeypatch):
    made, copy = [], shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: made.append(copy(*paths)))
    return made


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open")
def test_a_reader_keeps_its_file_unchanged_and_costs_one_copy(home, keep, ask, copies):
    keep(row(day=6))
    assert not copies
    with (
        duckdb.connect(home.database, read_only=True) as notebook,
        home.database.open("rb") as file,
    ):
        before = file.read()
        for day in (7, 8, 9, 10):
            keep(row(day=day))
        assert ask(COUNT) == [(305,)]
        assert notebook.execute(COUNT).fetchall() == [(301,)]
        assert os.pread(file.fileno(), 2 * len(before), 0) == before
    assert len(copies) == 1


def test_a_hard_link_is_left_alone_and_an_old_name_leads_to_the_newest(home, keep, history):
    first = home.database.resolve()
    (backup := home.root / "backup").hardlink_to(first)
    before = backup.read_bytes()
    keep(row(day=6))
    second = home.database.resolve()
    keep(row(day=7))
    keep(row(day=8))
    assert backup.read_bytes() == before
    with duckdb.connect(second, read_only=True) as late:
        assert late.execute(COUNT).fetchall()[0][0] >= 301


@contextmanager
def shell_for_writing(home, statement):
    """As root gets, whatever the file's mode."""
    home.database.chmod(0o644)
    command = [sys.executable, "-c", SHELL, home.database, statement]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout.readline()
        yield
        shell.communicate(b"\n")


@pytest.mark.parametrize("statement", ["SELECT 1", "DELETE FROM measurements; CHECKPOINT"])
def test_a_shell_that_opens_it_for_writing_harms_no_one(home, keep, ask, statement):
    keep(row())
    with shell_for_writing(home, statement):
        assert ask(COUNT) == [(1,)]
        keep(row(day=6))
    assert ask(COUNT) == [(2,)]


def test_a_snapshot_that_was_cut_short_is_replaced(home, keep, ask):
    keep(row())
    for kept in (0, 20_000):
        home.database.chmod(0o644)
        os.truncate(home.database, kept)
        assert ask(COUNT) == [(1,)]


def test_a_load_cut_off_at_any_step_of_publishing_is_published_next(
    home, keep, ask, history, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    steps = [(snapshots, "_is_unopened"), (updating, "_summarise_instances"), (Path, "symlink_to")]
    for count, step in enumerate([*steps, (shutil, "move")], 301):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*step, interrupt)
            keep(row(m=count))
        with duckdb.connect(home.database, read_only=True) as notebook:
            assert notebook.execute(COUNT).fetchall() == [(count - 1,)]
        with file_lock(home.lock("warehouse")):  # nor does a reader wait for a writer
            assert ask(COUNT) == [(count - 1,)]
        assert ask("SELECT count(*) FROM best_configs") == [(count,)]


def test_on_a_full_disk_queries_go_on_and_no_load_is_lost(keep, ask, monkeypatch, capsys):
    def fail(*_, **__):
        raise duckdb.TransactionException("No space left on device")

    keep(row())
    with monkeypatch.context() as patch:
        patch.setattr(updating, "catch_up", fail)
        with pytest.raises(TilewrightError, match="make room"):
            keep(row(day=6))
        assert ask(COUNT) == [(1,)]
    assert "No space" in capsys.readouterr().err
    assert ask(COUNT) == [(2,)]


def test_loads_at_the_same_time_are_all_stored_once(keep, ask):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda day: keep(row(day=day)), [1, 2, 3, 3]))
    assert ask(COUNT) == [(3,)]


def test_a_migration_keeps_the_rows_and_an_older_release_refuses_it(keep, ask, monkeypatch):
    keep(row())
    scripts = schema._scripts
    later = {"migrations/*.sql": ["ALTER TABLE measurements ADD COLUMN watts DOUBLE"]}
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_scripts", lambda name: scripts(name) + later.get(name, []))
        assert ask("SELECT time_us, watts FROM measurements") == [(5, None)]
    with pytest.raises(TilewrightError, match="Upgrade"):
        ask(COUNT)
