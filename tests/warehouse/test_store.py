import datetime as dt
import os
import shutil

import polars as pl
import pytest
from click.testing import CliRunner

from tests.warehouse.made_up import load_of, row
from tilewright.cli.rebuild import rebuild
from tilewright.core.errors import TilewrightError
from tilewright.warehouse import publishing, record, store
from tilewright.warehouse.reading import connect_readonly, run_query

ONE, TWO = row(5), row(6, day=6)
COUNT = "SELECT count(*) FROM results"


def test_an_empty_home_has_empty_views_and_stays_absent(home, ask):
    assert ask(COUNT) == [(0,)]
    assert store.preview_loads(home, [load_of(ONE)])["timings"].to_list() == [1]
    assert not home.root.exists()


def test_the_same_rows_again_add_nothing_whatever_the_file(home, keep):
    keep(ONE)
    before = record.list_files(home), home.database.resolve()
    assert store.add_loads(home, [load_of(ONE, source="/copy.csv")]).is_empty()
    assert (record.list_files(home), home.database.resolve()) == before


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_grown_file_adds_its_new_rows_true_repeats_too(home, ask, monkeypatch, batch_rows):
    monkeypatch.setattr(record, "BATCH_ROWS", batch_rows)
    added = store.add_loads(home, [load_of(ONE), load_of(ONE), load_of(ONE, TWO, ONE)])
    assert ask("SELECT line FROM results ORDER BY 1") == [(2,), (3,), (4,)]
    assert added.rows() == ask("FROM loads ORDER BY load_id, date")
    assert added["load_id"].n_unique() == 2
    assert len(record.list_files(home)) == (2 if batch_rows == 1 else 1)


def test_an_undated_file_is_the_same_on_another_day(keep):
    assert keep(row(day=5, date_assumed=True))
    assert not keep(row(day=9, date_assumed=True))


def test_a_rows_identity_never_changes(add, ask):
    add("target,date,m,n,k,time_us\nh100,2026-01-05,8,8,64,5\n")
    assert ask("SELECT row_id::VARCHAR FROM measurements") == [
        ("6c248f11-17bd-9839-d43a-ffa2a98ee095",)
    ]


def test_a_decision_is_kept_with_its_subjects(home, ask):
    subjects = [{"target": "h100", "date": dt.date(2026, 1, 5)}, {"id": "it's"}]
    store.add_decision(home, "noted", subjects, "why not")
    assert ask("SELECT kind, target, subject, reason FROM decisions") == [
        ("noted", "h100", '{"target": "h100", "date": "2026-01-05"}', "why not"),
        ("noted", None, '{"id": "it\'s"}', "why not"),
    ]


def test_the_record_alone_rebuilds_everything(home, keep, ask):
    keep(ONE, row(-1, quarantine_reason="negative"))
    before = ask("FROM measurements ORDER BY row_id")
    shutil.rmtree(home.work)
    shutil.rmtree(home.snapshots)
    assert ask("FROM measurements ORDER BY row_id") == before


def test_rebuild_trusts_only_the_record_and_needs_one(home, keep, ask):
    def command():
        return CliRunner().invoke(rebuild, env={"TILEWRIGHT_HOME": str(home.root)})

    assert "no record" in str(command().exception)
    keep(ONE)
    keep(TWO)
    (home.record / max(record.list_files(home))).unlink()
    result = command()
    assert "lacks 1 of the files" in result.stderr
    assert "timings: 1;" in result.stderr
    assert ask(COUNT) == [(1,)]


def test_a_lost_record_is_warned_of_and_its_rows_are_kept(home, keep, ask, capsys):
    keep(ONE)
    shutil.rmtree(home.record)
    assert ask(COUNT) == [(1,)]
    assert "lacks 1 of the files" in capsys.readouterr().err


def test_a_home_of_the_first_schema_opens(home, ask):
    rows = load_of(ONE).drop("disturbed")
    rows = rows.with_columns(
        row_id=pl.lit("0" * 32), load_id=pl.lit("1"), loaded_at=record.utc_now()
    )
    record.append(home, "measurements", rows)
    old = home.snapshots / "s00000001_0a1b2c3d.duckdb", home.work / "loader.duckdb"
    for path in old:
        path.parent.mkdir()
        path.write_text("a database with other tables")
    home.database.symlink_to(old[0])
    assert ask("SELECT time_us, disturbed FROM best_configs") == [(5, False)]
    assert not any(path.is_file() and not path.is_symlink() for path in old)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_file_of_the_record_is_named(home, ask, kept):
    record.append(home, "measurements", load_of(ONE))
    [name] = record.list_files(home)
    os.truncate(home.record / name, kept)
    with pytest.raises(TilewrightError, match=f"{name} is damaged"):
        ask(COUNT)


def test_a_record_from_a_newer_release_is_refused(home, ask, monkeypatch):
    record.append(home, "measurements", load_of(ONE).with_columns(load_id=pl.lit("1"), watts=700))
    with pytest.raises(TilewrightError, match=r"watts.*Upgrade"):
        ask(COUNT)
    monkeypatch.setattr(record, "RECORD_VERSION", 0)
    with pytest.raises(TilewrightError, match=r"record format 1.*Upgrade"):
        ask(COUNT)


def test_a_read_only_copy_of_the_record_is_answered_in_full(home, keep, monkeypatch):
    keep(ONE)
    shutil.rmtree(home.snapshots)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write whatever the mode
    with connect_readonly(home, [load_of(TWO)]) as connection:
        assert connection.execute("SELECT time_us FROM best_configs").fetchall() == [(5.5,)]
    assert not home.snapshots.exists()


def test_unstored_loads_can_be_previewed(home, keep, ask):
    keep(ONE)
    query = "SELECT (SELECT count(*) FROM results), (SELECT count(*) FROM loads), time_us"
    with connect_readonly(home, [load_of(ONE, TWO)]) as connection:
        assert connection.execute(f"{query} FROM best_configs").fetchall() == [(2, 2, 5.5)]
    assert ask(COUNT) == [(1,)]
    assert publishing.is_published(home)


def test_a_users_query_can_only_read(home):
    queries = "DELETE FROM measurements", "COPY results TO 'x.csv'", "SELECT 1; SELECT 2", "SELEKT"
    with connect_readonly(home) as connection:
        for query in (*queries, ""):
            with pytest.raises(TilewrightError):
                run_query(connection, query)


def test_a_query_can_give_any_type(home):
    with connect_readonly(home) as connection:
        names, [found] = run_query(connection, "SELECT now() AS at, 1.5 AS x, [1] AS l")
    assert (names, found[2]) == (["at", "x", "l"], [1])
