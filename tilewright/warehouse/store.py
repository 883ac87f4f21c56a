"""Writes to the warehouse: takes its lock, appends to the record, and publishes a snapshot."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.warehouse import loader, queries, record, snapshots
from tilewright.warehouse.connections import explain_disk_errors
from tilewright.warehouse.home import Home
from tilewright.warehouse.new_rows import new_rows
from tilewright.warehouse.reading import connect_readonly, connect_under_lock


def add_loads(home: Home, loads: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Store the rows of validated loads that are not stored yet, and publish once.

    Returns the rows that the `loads` view gained.
    """

    def append_each(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for rows in batches:
            record.append(home, "measurements", rows)
            yield rows

    with _write_and_publish(home), connect_under_lock(home) as connection:
        return _count_by_load(append_each(new_rows(connection, loads)))


def preview_loads(home: Home, loads: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return what `add_loads` would return, and store nothing."""
    with connect_readonly(home) as connection:
        return _count_by_load(new_rows(connection, loads))


def _count_by_load(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows that the `loads` view has for these batches once they are stored."""
    keys = {"load_id": pl.String, "loaded_at": pl.Datetime, "source": pl.String}
    keys |= {"target": pl.String, "date": pl.Date}
    is_valid, is_timed = pl.col("quarantine_reason").is_null(), pl.col("status") == "ok"
    kinds = {
        "timings": is_valid & is_timed,
        "failures": is_valid & ~is_timed,
        "quarantined": ~is_valid,
    }
    counts = [pl.DataFrame(schema=keys | dict.fromkeys(kinds, pl.Int64) | {"branch": pl.String})]
    counts += [
        rows.group_by(*keys, "^branch$").agg(**{name: kind.sum() for name, kind in kinds.items()})
        for rows in batches
    ]
    return pl.concat(counts, how="diagonal_relaxed").sort("load_id", "target", "date")


def withdraw(home: Home, load_ids: Iterable[str], reason: str = "") -> pl.DataFrame:
    """Take loads out of every view. The record keeps them, and they can be imported again.

    Returns the rows that the `loads` view lost.
    """
    wanted = set(load_ids)
    with _write_and_publish(home), connect_under_lock(home) as connection:
        loads = queries.loads_by_id(connection, wanted)
        if absent := wanted - set(loads["load_id"]):
            raise TilewrightError(f"There is no load {min(absent)}, or it is already withdrawn.")
        _append_decision(home, "withdrawn", loads.to_dicts(), reason)
    return loads


def add_decision(
    home: Home, kind: str, subjects: Sequence[Mapping[str, object]], reason: str = ""
) -> None:
    """Record a decision for each subject. A subject's `target`, if any, also gets a column."""
    with _write_and_publish(home):
        _append_decision(home, kind, subjects, reason)


def _append_decision(
    home: Home, kind: str, subjects: Sequence[Mapping[str, object]], reason: str
) -> None:
    if subjects:
        rows = pl.DataFrame(
            [(item.get("target"), json.dumps(dict(item), default=str)) for item in subjects],
            {"target": pl.String, "subject": pl.String},
            orient="row",
        ).with_columns(decided_at=record.utc_now(), kind=pl.lit(kind), reason=pl.lit(reason))
        record.append(home, "decisions", rows)


def add_policies(home: Home, target: str, rows: Sequence[tuple[str, ...]]) -> None:
    """Record verdicts, each given as (op, family, policy_id, verdict, reason, document)."""
    columns = ["op", "family", "policy_id", "verdict", "reason", "document"]
    frame = pl.DataFrame(rows, columns, orient="row")
    with _write_and_publish(home):
        frame = frame.with_columns(trained_at=record.utc_now(), target=pl.lit(target))
        record.append(home, "policies", frame)


def add_suite_weights(home: Home, target: str, suite: str, weights: Mapping[str, float]) -> None:
    """Record the weight of each problem of a user's suite, unless the same weights are stored."""
    with _write_and_publish(home), connect_under_lock(home) as connection:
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
    """Publish a snapshot that is built from the record alone."""
    if not record.list_files(home):
        raise TilewrightError(
            f"There is no record in {home.record} to build from. Set TILEWRIGHT_HOME to the folder "
            "that holds record/, or restore that from a backup."
        )
    with file_lock(home.lock("warehouse")), explain_disk_errors(home):
        if damage := record.find_damage(home):
            raise TilewrightError("\n".join([*damage, "The database was left as it is."]))
        before, names = snapshots.read_info(home.database.resolve()), record.lost_files(home)
        had = before.record_files if before else 0
        if lost := max(len(names), had - len(record.list_files(home))):
            example = f", such as {names[0]}" if names else ""
            log.warning(f"{home.record} lacks {lost:,} of the files that it had{example}.")
        loader.publish(home, from_scratch=True)
        record.forget_lost_files(home)


@contextmanager
def _write_and_publish(home: Home) -> Iterator[None]:
    """Hold the warehouse's lock during the block, and then publish what it appended."""
    with file_lock(home.lock("warehouse")), explain_disk_errors(home):
        yield
        if record.list_files(home) and not snapshots.is_up_to_date(home):
            loader.publish(home)
