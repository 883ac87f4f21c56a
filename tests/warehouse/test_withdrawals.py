import random

import pytest

from tests.warehouse.made_up import load_of, row
from tilewright.core.errors import TilewrightError
from tilewright.warehouse import queries, record, store
from tilewright.warehouse.reading import connect_readonly

VIEWS = ("results", "failures", "quarantine", "loads", "current_instances", "best_configs")


def test_a_withdrawn_load_leaves_every_view_and_can_come_back(home, store_rows, query_rows):
    rows = row(), row(m=9, status="wrong"), row(-1, quarantine_reason="negative")
    load_id = store_rows(*rows)
    [name] = record.list_files(home)
    before = (home.record / name).read_bytes()
    lost = store.withdraw(home, [load_id], "wrong flags")
    assert lost.select("timings", "failures", "quarantined").rows() == [(1, 1, 1)]
    assert query_rows(" UNION ALL ".join(f"SELECT target FROM {view}" for view in VIEWS)) == []
    assert query_rows("SELECT load_id, timings, reason FROM withdrawals") == [
        (load_id, 1, "wrong flags")
    ]
    assert (home.record / name).read_bytes() == before
    with pytest.raises(TilewrightError, match="already withdrawn"):
        store.withdraw(home, [load_id])
    assert store_rows(*rows) != load_id
    assert query_rows("SELECT timings, failures, quarantined FROM loads") == [(1, 1, 1)]


def test_withdrawing_makes_training_stale(home, store_rows):
    def stale():
        with connect_readonly(home) as connection:
            return list(queries.untrained_loads(connection))

    store_rows(row())
    load_id = store_rows(row(m=9))
    store.add_policies(home, "h100", [("gemm", "toy", "id", "promoted", "first", "{}")])
    assert stale() == []
    store.withdraw(home, [load_id])
    assert stale() == ["h100"]


def test_the_views_depend_on_the_record_and_not_on_how_it_was_loaded(home, query_rows, monkeypatch):
    def contents():
        return {view: query_rows(f"FROM {view} ORDER BY ALL") for view in VIEWS[-3:]}

    def drawn(day):
        return row(
            rng.randint(5, 50),
            day=day,
            m=rng.randint(1, 8),
            tile_m=rng.choice([16, 32, 64]),
            version=rng.choice(["v1", "v2", "v3"]),
            method=rng.choice(["cold", "cold", "hot", None]),
            disturbed=rng.random() < 0.3,
            status=rng.choices(["ok", "crashed", "wrong"], [20, 3, 1])[0],
        )

    rng = random.Random(0)
    monkeypatch.setattr(record, "BATCH_ROWS", 64)
    for days in ([3, 1], [6, 4], [2, 5]):
        added = store.add_loads(home, [load_of(*(drawn(day) for _ in range(40))) for day in days])
        if 1 not in days:
            store.withdraw(home, [added["load_id"].min()])
    before = contents()
    monkeypatch.undo()
    store.rebuild(home)
    assert contents() == before
    assert len(before["current_instances"]) > 24
