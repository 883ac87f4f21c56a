"""Measures loading and querying the warehouse on a long synthetic history.

    python -m benchmarks.warehouse_scale HOME [--days 366]

The history is built in HOME unless that has one, and each run adds three days to it. A year is 8.8
million rows in 3 GB; `--days 3660` is ten times that. Each figure is compared with a peer from the
same run: the same load into an empty home, a plain scan of the rows, or DuckDB's own insert.
"""

import argparse
import datetime as dt
import multiprocessing
import re
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from benchmarks import synthetic_history as synthetic
from tilewright.warehouse import queries, record, snapshots, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project
from tilewright.workflows.report import write_report

QUERY_PAGE = Path(__file__).parents[1] / "docs" / "how-to" / "query.md"
PLAIN_SCAN = "SELECT target, problem, min(time_us) FROM measurements GROUP BY ALL"
PUBLIC_VIEWS = "SELECT view_name FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal"
SPARE_DAYS = 30  # the history ends this long ago, which leaves room for ten runs


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    read_mb: float

    def show(self, name: str, peer: "Cost | None" = None) -> None:
        ratio = f"{self.cpu_s / peer.cpu_s:6.1f}x the peer's CPU" if peer else ""
        figures = f"{self.wall_s:6.2f} s {self.cpu_s:7.2f} s of CPU {self.read_mb:6.0f} MB read"
        print(f"  {name:<46} {figures} {ratio}", flush=True)


def cost_of(action: Callable[[], object]) -> Cost:
    def counters() -> tuple[float, float, float]:
        read = int(Path("/proc/self/io").read_text().split()[1])  # includes cached bytes
        return time.monotonic(), time.process_time(), read / 1e6

    before = counters()
    action()
    return Cost(*(end - start for start, end in zip(before, counters(), strict=True)))


def run_and_fetch(home: Home, query: str) -> None:
    """Run a query on a new connection, and fetch every column of every row."""
    with connect_readonly(home) as connection:
        connection.sql(query).pl()


def run_startup_queries(home: Home) -> None:
    """Run the queries that most commands begin with."""
    with connect_readonly(home) as connection:
        queries.stored_targets(connection)
        queries.untrained_loads(connection)


def measure_days(home: Home) -> None:
    """Measure adding three more days to the history."""
    with connect_readonly(home) as connection:
        [(last, rows)] = connection.execute(
            "SELECT max(date), count(*) FROM measurements"
        ).fetchall()
    size = home.database.stat().st_size / 1e6
    print(f"One more day of three targets, on {rows:,} rows in a database of {size:,.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        for later in (1, 2, 3):
            day = last + dt.timedelta(later)
            loads = [synthetic.load(index, day) for index in range(len(synthetic.TARGETS))]
            peer = cost_of(partial(store.add_loads, Home(Path(folder) / str(day)), loads))
            cost_of(partial(store.add_loads, home, loads)).show(f"day {later}", peer)
    peer.show("peer: the same into an empty home")
    cost_of(partial(store.add_loads, home, loads)).show("the same day again", peer)
    cost_of(partial(run_startup_queries, home)).show("what every command asks")


def measure_queries(home: Home) -> None:
    print("Queries")
    run_and_fetch(home, PLAIN_SCAN)
    peer = cost_of(partial(run_and_fetch, home, PLAIN_SCAN))
    peer.show("peer: the least time of each problem")
    page = QUERY_PAGE.read_text()
    questions = dict(re.findall(r"^### (.*?)\n.*?^```sql\n(.*?)^```", page, re.S | re.M))
    with connect_readonly(home) as connection:
        views = connection.execute(PUBLIC_VIEWS).fetchall()
    for (view,) in views:
        if view in ("results", "current_instances"):  # too many rows to fetch whole
            problem = synthetic.load(0, dt.date.today(), 1)["problem"][0]
            questions[f"{view} of one problem"] = f"FROM {view} WHERE problem = '{problem}'"
        else:
            questions[f"all of {view}"] = f"FROM {view}"
    for name, query in questions.items():
        cost_of(partial(run_and_fetch, home, query)).show(name, peer)
    cost_of(partial(write_report, Project.open(home))).show("the HTML report", peer)


def measure_import(count: int, rows: int) -> None:
    """Measure storing `count` loads. Run it in its own process, to get its peak memory."""
    first = dt.date.today() - dt.timedelta(count)
    loads = [synthetic.load(0, first + dt.timedelta(day), rows) for day in range(count)]
    print(f"Loads into an empty home: {count:,} of {rows:,} rows")
    with tempfile.TemporaryDirectory() as folder:
        cost = cost_of(partial(store.add_loads, Home(Path(folder) / "home"), loads))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        with duckdb.connect(Path(folder) / "peer.duckdb") as connection:
            connection.register("batch", next(record.in_batches(loads)))
            peer = cost_of(
                lambda: connection.execute("CREATE TABLE plain AS FROM batch; CHECKPOINT")
            )
    peer.show("peer: DuckDB's bare insert")
    cost.show(f"stored, at a peak of {peak:.2f} GB", peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--days", type=int, default=366)
    arguments = parser.parse_args()
    home, days = Home(arguments.home.absolute()), arguments.days
    # These go first, since a child's peak memory starts from its parent's.
    for count, rows in ((1, 700_000), (1_000, 100)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(measure_import, count, rows).result()
    if not record.list_files(home):
        first = dt.date.today() - dt.timedelta(days + SPARE_DAYS)
        synthetic.write_record(home, [first + dt.timedelta(day) for day in range(days)])
    if not snapshots.published_info(home):
        print(f"A record of {len(record.list_files(home)):,} files")
        cost_of(partial(store.rebuild, home)).show("rebuilt from the record")
    measure_days(home)
    measure_queries(home)


if __name__ == "__main__":
    main()
