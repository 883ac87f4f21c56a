"""Writes to the warehouse.

DuckDB lets no one write a file that another process has open. So the loader keeps a private
database, under a lock, and publishes read-only copies of it: an open notebook blocks nothing.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

from warehouse import record, schema
from warehouse.home import Home
from warehouse.schema import SQL, Connection, fetch_frame
from workloads.errors import TilewrightError
from workloads.files import locked, replacing

_KEPT_SNAPSHOTS = 2  # a reader may have followed the link just before it moved


def add_loads(home: Home, loads: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Store what is new in each validated load, and publish once.

    Returns the rows that the `loads` view gained.
    """
    with _writing(home) as connection:
        first_id = record.new_id()
        for load in loads:
            load_id = record.new_id()
            if not (rows := new_rows(connection, load, load_id)).is_empty():
                record.append(home, "measurements", load_id, rows)
                record.catch_up(home, connection)
        query = "FROM loads WHERE load_id >= ? ORDER BY load_id, target, date"
        return fetch_frame(connection, query, first_id)


def add_policies(home: Home, target: str, rows: Sequence[tuple[str, ...]]) -> None:
    columns = ["op", "family", "policy_id", "verdict", "reason", "document"]
    frame = pl.DataFrame(rows, columns, orient="row")
    with _writing(home) as connection:
        frame = frame.with_columns(trained_at=record.now(), target=pl.lit(target))
        _append(home, connection, "policies", frame)


def add_suite_weights(home: Home, target: str, suite: str, weights: Mapping[str, float]) -> None:
    """Record the weight of each problem of a user's suite, if that is news."""
    with _writing(home) as connection:
        stored = connection.execute(
            "SELECT problem, calls FROM call_counts WHERE target = ? AND suite = ?", [target, suite]
        ).fetchall()
        if dict(stored) != weights:
            rows = pl.DataFrame({"problem": list(weights), "weight": list(weights.values())})
            rows = rows.with_columns(
                recorded_at=record.now(), target=pl.lit(target), suite=pl.lit(suite)
            )
            _append(home, connection, "suite_weights", rows)


def _append(home: Home, connection: Connection, table: str, rows: pl.DataFrame) -> None:
    record.append(home, table, record.new_id(), rows)
    record.catch_up(home, connection)


def refresh(home: Home) -> None:
    """Publish what the record holds, under this release's schema."""
    with _writing(home):
        pass


def new_rows(connection: Connection, load: pl.DataFrame, load_id: str) -> pl.DataFrame:
    connection.register("incoming", load)
    rows = fetch_frame(connection, (SQL / "new_rows.sql").read_text())
    connection.unregister("incoming")
    return rows.with_columns(load_id=pl.lit(load_id), loaded_at=record.now())


def is_published(home: Home) -> bool:
    """Whether the snapshot has every file of the record, and this release's views."""
    return home.database.exists() and home.database.resolve().name == _snapshot(home).name


def _snapshot(home: Home) -> Path:
    return home.snapshots / f"s{len(record.files(home)):08}_{schema.fingerprint()}.duckdb"


@contextmanager
def explaining_damage(home: Home) -> Iterator[None]:
    """Both databases are only copies of the record, so whatever harmed one, the cure is alike."""
    try:
        yield
    except (duckdb.IOException, duckdb.SerializationException) as error:
        raise TilewrightError(
            f"Cannot use the warehouse: {error}\nIf it is damaged, remove {home.snapshots} and "
            f"{home.work}. The next command builds them again from the record."
        ) from error


@contextmanager
def _writing(home: Home) -> Iterator[Connection]:
    with locked(home.lock("warehouse")), explaining_damage(home):
        private = home.work / "loader.duckdb"
        if not private.exists():
            with replacing(private) as scratch:
                # The oldest storage format that has what we use, so that older clients open it.
                duckdb.connect(scratch, config={"storage_compatibility_version": "v1.4.0"}).close()
        with duckdb.connect(private) as connection:
            connection.execute("SET enable_progress_bar = false")
            schema.migrate(connection)
            schema.create_views(connection)
            record.catch_up(home, connection)
            yield connection
            if is_published(home):
                return
            connection.execute("CHECKPOINT")
        _publish(home, private)


def _publish(home: Home, private: Path) -> None:
    snapshot = _snapshot(home)
    for abandoned in home.snapshots.glob(".*.part"):
        abandoned.unlink()
    with replacing(snapshot) as scratch:
        shutil.copyfile(private, scratch)
        scratch.chmod(0o444)  # so that readers open it read-only, and cannot lock each other out
    # Move a link. Renaming over the file would pair it with a reader's leftover write-ahead log.
    link = home.work / "next.duckdb"
    link.unlink(missing_ok=True)
    link.symlink_to(snapshot.relative_to(home.root))
    link.replace(home.database)
    others = sorted(set(home.snapshots.glob("*.duckdb")) - {snapshot}, reverse=True)
    for old in others[_KEPT_SNAPSHOTS - 1 :]:
        old.unlink()
