"""Writes to the warehouse: under its lock, first to the record, and from there to a snapshot."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.warehouse import deduplicate, publishing, queries, record, snapshots
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly, connect_under_lock


def add_loads(home: Home, loads: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Store what is new in each validated load, and publish once.

    Returns the rows that the `loads` view gained.
    """

    def recorded(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for rows in batches:
            record.append(home, "measurements", rows)
            yield rows

    with _writing(home), connect_under_lock(home) as connection:
        return deduplicate.count_rows(recorded(deduplicate.new_rows(connection, loads)))


def preview_loads(home: Home, loads: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """What `add_loads` would return."""
    with connect_readonly(home) as connection:
        return deduplicate.count_rows(deduplicate.new_rows(connection, loads))


def withdraw(home: Home, load_ids: Iterable[str], reason: str = "") -> pl.DataFrame:
    """Take loads out of every view. The record keeps them, and they can be imported again.

    Returns the rows that the `loads` view lost.
    """
    wanted = set(load_ids)
    with _writing(home), connect_under_lock(home) as connection:
        loads = queries.loads_by_id(connection, wanted)
        for absent in sorted(wanted - set(loads["load_id"])):
            raise TilewrightError(f"There is no load {absent}, or it is already withdrawn.")
        _append_decision(home, "withdrawn", loads.to_dicts(), reason)
    return loads


def add_decision(
    home: Home, kind: str, subjects: Sequence[Mapping[str, object]], reason: str = ""
) -> None:
    """Record that `kind` was decided of each subject. Its `target`, if any, gets a column."""
    with _writing(home):
        _append_decision(home, kind, subjects, reason)


def _append_decision(
    home: Home, kind: str, subjects: Sequence[Mapping[str, object]], reason: str
) -> None:
    if subjects:
        rows = pl.DataFrame(
            [(one.get("target"), json.dumps(dict(one), default=str)) for one in subjects],
            {"target": pl.String, "subject": pl.String},
            orient="row",
        )
        rows = rows.with_columns(
            decided_at=record.utc_now(), kind=pl.lit(kind), reason=pl.lit(reason)
        )
        record.append(home, "decisions", rows)


def add_policies(home: Home, target: str, rows: Sequence[tuple[str, ...]]) -> None:
    columns = ["op", "family", "policy_id", "verdict", "reason", "document"]
    frame = pl.DataFrame(rows, columns, orient="row")
    with _writing(home):
        frame = frame.with_columns(trained_at=record.utc_now(), target=pl.lit(target))
        record.append(home, "policies", frame)


def add_suite_weights(home: Home, target: str, suite: str, weights: Mapping[str, float]) -> None:
    """Record the weight of each problem of a user's suite, if that is news."""
    with _writing(home), connect_under_lock(home) as connection:
        stored = connection.execute(
            "SELECT problem, calls FROM call_counts WHERE target = ? AND suite = ?", [target, suite]
        ).fetchall()
        if dict(stored) != weights:
            rows = pl.DataFrame({"problem": list(weights), "weight": list(weights.values())})
            rows = rows.with_columns(
                recorded_at=record.utc_now(), target=pl.lit(target), suite=pl.lit(suite)
            )
            record.append(home, "suite_weights", rows)


def rebuild(home: Home) -> None:
    """Publish a database that is made from the record alone."""
    if not record.list_files(home):
        raise TilewrightError(
            f"There is no record in {home.record} to build from. Set TILEWRIGHT_HOME to the folder "
            "that holds record/, or restore that from a backup."
        )
    with file_lock(home.lock("warehouse")), publishing.explaining_damage(home):
        before = snapshots.read_info(home.database.resolve())
        if before and (lost := before.record_files - len(record.list_files(home))) > 0:
            log.warning(f"{home.record} lacks {lost:,} of the files that the last snapshot held.")
        publishing.publish(home, from_scratch=True)


@contextmanager
def _writing(home: Home) -> Iterator[None]:
    with file_lock(home.lock("warehouse")), publishing.explaining_damage(home):
        yield
        if record.list_files(home) and not publishing.is_published(home):
            publishing.publish(home)
