import datetime as dt
import math
import re
from pathlib import Path

import duckdb
import pytest

from tests.warehouse.made_up import load_of, row
from tilewright.warehouse import queries, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly

QUERY_PAGE = (Path(__file__).parents[2] / "docs" / "how-to" / "query.md").read_text()
QUESTIONS = dict(re.findall(r"^### (.*?)\n.*?^```sql\n(.*?)^```", QUERY_PAGE, re.S | re.M))
# Each m is a case of its own, and each family a history of versions.
ROWS = [
    row(2, m=1000, samples_us=[1, 2, 3], host="steady"),
    row(m=2, status="crashed"),
    row(-3, m=3, quarantine_reason="negative"),
    *(row(1, m=4), row(m=4, day=6, status="wrong"), row(9, m=4, tile_m=32)),
    *(row(10, m=5, method="cold"), row(12, m=5, method="cold"), row(2, m=5, method="hot")),
    *(row(10, m=6), row(30, m=6, disturbed=True), row(40, m=6, tile_m=32, disturbed=True)),
    *(row(10, m=7, method="cold"), row(m=7, status="wrong")),
    *(row(12, m=8), row(4, m=8, split_k=4), row(20, m=8, tile_m=64)),
    row(2, m=8, family="vendor_blas"),
    *(row(time, m=9, day=day) for day, time in enumerate([10, 10.05] * 6 + [13] * 4, 1)),
    row(20, family="young", day=6, version="new"),
    row(15, family="young", day=6, version="new", tile_m=32),
    *(row(10, m=m, family="young", version="old") for m in (8, 9)),
    *(row(m=m, family="grown", day=6, version="new", target="other") for m in range(1, 1001)),
    row(m=5000, family="grown", version="old", target="other"),
    *(row(m=m, family="mixed", method="hot" if m < 4 else "cold") for m in range(1, 6)),
]  # fmt: skip


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("views"))
    store.add_loads(home, [load_of(*ROWS)])
    store.add_suite_weights(home, "h100", "mine", {"gemm:fp16:rcr:77x64x64": 3.0})
    store.add_policies(home, "h100", [("gemm", "toy", "id", "promoted", "first", "{}")])
    return home


def current(query_rows, m, columns):
    return query_rows(
        f"SELECT {columns} FROM current_instances WHERE family = 'toy' AND m = {m} ORDER BY ALL"
    )


def test_results_has_the_promised_columns_and_works_out_speed_and_error(query_rows):
    promised = """date, measured_at, target, cu_count, device, host, version, op, family, dtype,
        layout, m, n, k, batch, problem, config, tile_m, tile_n, tile_k, split_k"""
    assert query_rows(f"SELECT {promised}, slowdown FROM regressions LIMIT 0") == []
    [found] = query_rows(
        f"SELECT {promised}, source, tflops, time_error_us, disturbed FROM results WHERE line = 2"
    )
    assert found[-3:] == pytest.approx(
        (2 * 1000 * 64 * 64 / 2 / 1e6, math.sqrt(math.pi / 6), False)
    )


def test_every_row_is_in_exactly_one_view(query_rows):
    counts = [
        query_rows(f"SELECT count(*) FROM {view}")[0][0]
        for view in ("results", "failures", "quarantine")
    ]
    assert counts == [len(ROWS) - 4, 3, 1]
    assert query_rows("SELECT sum(timings), sum(failures), sum(quarantined) FROM loads") == [
        tuple(counts)
    ]


def test_a_config_that_was_once_wrong_never_wins_by_any_method(query_rows):
    query = "SELECT m, tile_m, candidates FROM best_configs WHERE family = 'toy' AND m IN (4, 7)"
    assert query_rows(query) == [(4, 32, 1)]
    assert current(query_rows, 7, "status, time_us") == [("wrong", None)]


def test_hot_and_cold_timings_are_never_pooled(home, query_rows):
    expected = [("cold", 11), ("hot", 2)]
    assert current(query_rows, 5, "method, time_us") == expected
    query = "SELECT method, time_us FROM best_configs WHERE family = 'toy' AND m = 5 ORDER BY 1"
    assert query_rows(query) == expected
    with connect_readonly(home) as connection:
        trained_on = queries.current_instances(connection, "h100").filter(family="mixed")
    assert trained_on["problem"].to_list() == [f"gemm:fp16:rcr:{m}x64x64" for m in (1, 2, 3)]


def test_a_disturbed_timing_counts_only_where_there_is_no_other(query_rows):
    assert current(query_rows, 6, "tile_m, time_us, disturbed") == [(16, 10, False), (32, 40, True)]


def test_the_best_config_is_that_of_the_newest_version(query_rows):
    best = query_rows(
        "SELECT m, tile_m, version FROM best_configs WHERE family = 'young' ORDER BY m"
    )
    assert best == [(8, 32, "new"), (9, 16, "old")]


def test_old_versions_stop_filling_in_once_the_newest_has_enough(query_rows):
    assert query_rows("SELECT DISTINCT version FROM current_instances WHERE family = 'grown'") == [
        ("new",)
    ]


def test_recent_instances_are_those_of_the_last_days_that_have_results(home):
    with connect_readonly(home) as connection:
        assert queries.recent_instances(connection, "h100", 2)["timings"].to_list() == [16]
        assert queries.recent_instances(connection, "absent", 2).is_empty()


def test_every_view_and_column_has_a_comment(query_rows):
    views = dict(
        query_rows(
            "SELECT view_name, comment FROM duckdb_views() WHERE schema_name = 'main' "
            "AND NOT internal"
        )
    )
    assert {"results", "regressions"} < set(views)
    assert all(comment.startswith("One row per") for comment in views.values())
    bare = query_rows("SELECT table_name, column_name FROM duckdb_columns() WHERE comment IS NULL")
    assert [column for column in bare if column[0] in views] == []


def test_each_question_on_the_page_has_an_answer(home):
    with duckdb.connect() as notebook:
        notebook.execute(f"ATTACH '{home.database}' AS warehouse (READ_ONLY)")
        assert notebook.sql("FROM warehouse.best_configs, warehouse.regressions").fetchall()
        notebook.execute("USE warehouse")
        answers = {title: notebook.sql(query).pl() for title, query in QUESTIONS.items()}
        assert len(notebook.sql("FROM best_configs").df()) > 1000
    assert len(answers) == 10
    assert [title for title, answer in answers.items() if answer.is_empty()] == []
    assert answers["Where does split-K pay?"]["best_gain"].to_list() == [3]
    assert (
        answers["Where do we lose to the vendor?"].filter(family="toy")["times_slower"].item() == 2
    )
    never = answers["Which configs never win?"].select("family", "config").rows()
    assert never == [("toy", '{"tile_m":64,"split_k":1}')]
    assert answers["What got slower, and when?"]["date"][0] == dt.date(2026, 1, 13)
