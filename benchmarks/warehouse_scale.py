"""Loading and querying the warehouse on a long, made-up history (see synthetic_history.py).

    python -m benchmarks.warehouse_scale HOME [--days 366]

The history is built in HOME unless that has one, and each run adds three days to it. A year is 8.8
million rows in 3 GB; `--days 3660` is ten times that. Each figure stands beside a peer from the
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
from tilewright.warehouse import publishing, queries, record, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project
from tilewright.workflows.report import write_report

SQL_PAGE = Path(__file__).parents[1] / "docs" / "sql.md"
PLAIN_SCAN = "SELECT target, problem, min(time_us) FROM measurements GROUP BY ALL"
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
        read = int(Path("/proc/self/io").read_text().split()[1])  # cached bytes too
        return time.monotonic(), time.process_time(), read / 1e6

    before = counters()
    action()
    return Cost(*(end - start for start, end in zip(before, counters(), strict=True)))


def ask(home: Home, query: str) -> None:
    """On a new connection, with every column of every row fetched."""
    with connect_readonly(home) as connection:
        connection.sql(query).pl()


def every_command(home: Home) -> None:
    with connect_readonly(home) as connection:
        queries.stored_targets(connection)
        queries.untrained_loads(connection)


def measure_days(home: Home) -> None:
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
    cost_of(partial(every_command, home)).show("what every command asks")


def measure_queries(home: Home) -> None:
    print("Queries")
    ask(home, PLAIN_SCAN)
    peer = cost_of(partial(ask, home, PLAIN_SCAN))
    peer.show("peer: the least time of each problem")
    page = SQL_PAGE.read_text()
    questions = dict(re.findall(r"^### (.*?)\n.*?^```sql\n(.*?)^```", page, re.S | re.M))
    for view in re.findall(r"^\| `(\w+)` \|", page, re.M):
        if view in ("results", "current_instances"):  # a row for each instance: too many to fetch
            problem = synthetic.load(0, dt.date.today(), 1)["problem"][0]
            questions[f"{view} of one problem"] = f"FROM {view} WHERE problem = '{problem}'"
        else:
            questions[f"all of {view}"] = f"FROM {view}"
    for name, query in questions.items():
        cost_of(partial(ask, home, query)).show(name, peer)
    cost_of(partial(write_report, Project.open(home))).show("the HTML report", peer)


def measure_import(count: int, rows: int) -> None:
    """In a process of its own, for its peak memory."""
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
    # First, since a child's peak memory starts from its parent's.
    for count, rows in ((1, 700_000), (1_000, 100)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(measure_import, count, rows).result()
    if not record.list_files(home):
        first = dt.date.today() - dt.timedelta(days + SPARE_DAYS)
        synthetic.write_record(home, [first + dt.timedelta(day) for day in range(days)])
    if not publishing.is_readable(home):
        print(f"A record of {len(record.list_files(home)):,} files")
        cost_of(partial(store.rebuild, home)).show("rebuilt from the record")
    measure_days(home)
    measure_queries(home)


if __name__ == "__main__":
    main()
