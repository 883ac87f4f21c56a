"""Time and memory of `tilewright import` and `tilewright backfill`.

    python -m benchmarks.importing rows TABLE.parquet [--times 10]
    python -m benchmarks.importing files [--count 1000]
    python -m benchmarks.importing days [--count 120] [--jobs 4] [--timed] [--kill-after SECONDS]

`rows` imports a native table as Parquet and as CSV, repeated under `--times` versions. `files`
imports a tar of small dated files. Their peer is DuckDB, which copies the same rows into a table
and checks nothing. `days` backfills while a SQL shell and a notebook hold the database open, and
fails if a day is lost or a policy is trained twice. Times in the dated files are synthetic.
"""

import argparse
import datetime as dt
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import duckdb

TILEWRIGHT = str(Path(sys.executable).with_name("tilewright"))
LAST_DAY = dt.date.today() - dt.timedelta(1)
_HOLD = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); sys.stdin.read()"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s, {self.cpu_s:.1f} s of CPU, {self.peak_gb:.2f} GB"


def cost(*command: object) -> Cost:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen(list(map(str, command)), stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            messages.seek(0)
            sys.exit(messages.read()[-2000:])
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)


def in_duckdb(folder: Path, statement: str) -> Cost:
    """In a process of its own: a child's peak memory starts from its parent's."""
    script = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2])"
    (database := folder / "peer.duckdb").unlink(missing_ok=True)
    return cost(
        sys.executable, "-c", script, database, f"SET enable_progress_bar = false; {statement}"
    )


def compare(name: str, folder: Path, ours: Path, peers: Path) -> None:
    shutil.rmtree(os.environ["TILEWRIGHT_HOME"], ignore_errors=True)
    imported = cost(TILEWRIGHT, "import", ours)
    copied = in_duckdb(folder, f"CREATE TABLE t AS FROM '{peers}'")
    print(f"{name}: {imported}; {imported.wall_s / copied.wall_s:.0f}x DuckDB's copy ({copied})")


def rows(folder: Path, arguments: argparse.Namespace) -> None:
    table = str(arguments.table).replace("'", "''")
    repeated = (
        f"SELECT t.*, 'copy-' || i AS version FROM '{table}' t, range({arguments.times}) r(i)"
    )
    for form in ("parquet", "csv"):
        path = folder / f"table.{form}"
        in_duckdb(folder, f"COPY ({repeated}) TO '{path}'")
        compare(form, folder, path, path)


def write_days(folder: Path, count: int, last: dt.date = LAST_DAY) -> Path:
    rng = random.Random(0)
    folder.mkdir()
    for back in range(count):
        lines = (
            f"{m},4096,4096,bf16,{tile},{tile},{split},{(40 + m / 4) * rng.uniform(1, 1.5):.2f}\n"
            for m in (16, 64, 256, 1024, 4096)
            for tile in (64, 128)
            for split in (1, 4)
        )
        path = folder / f"mi300x_{last - dt.timedelta(back)}.csv"
        path.write_text("m,n,k,dtype,tile_m,tile_n,split_k,time_us\n" + "".join(lines))
    return folder


def files(folder: Path, arguments: argparse.Namespace) -> None:
    logs = write_days(folder / "logs", arguments.count)
    with tarfile.open(folder / "logs.tar.gz", "w:gz") as archive:
        archive.add(logs, "logs")
    compare(f"{arguments.count:,} files", folder, folder / "logs.tar.gz", logs / "*.csv")


def days(folder: Path, arguments: argparse.Namespace) -> None:
    first = LAST_DAY - dt.timedelta(arguments.count - 1)
    source = ["--target", "cpu", "--tier", "8", "--suite", folder / "shapes.txt"]
    (folder / "shapes.txt").write_text("64x64x256\n32x128x512\n128x32x128\n")
    if not arguments.timed:
        source = ["--archive", write_days(folder / "logs", arguments.count)]
    command = [TILEWRIGHT, "backfill", "--from", first, "--to", LAST_DAY, "--jobs", arguments.jobs]
    cost(TILEWRIGHT, "import", write_days(folder / "earlier", 1, first - dt.timedelta(1)))
    database = str(Path(os.environ["TILEWRIGHT_HOME"], "results.duckdb"))
    notebook = [sys.executable, "-c", _HOLD, database]
    shell = ["duckdb", "-readonly", database] if shutil.which("duckdb") else notebook
    with ExitStack() as holders:
        for holder in (notebook, shell):
            holders.enter_context(subprocess.Popen(holder, stdin=subprocess.PIPE))
        if arguments.kill_after:
            with subprocess.Popen(
                list(map(str, command + source)), stderr=subprocess.DEVNULL
            ) as run:
                time.sleep(arguments.kill_after)
                run.kill()
        spent = cost(*command, *source)
    with duckdb.connect(database, read_only=True) as connection:
        [(filled, trainings)] = connection.execute(
            "SELECT (SELECT count(DISTINCT date) FROM results WHERE date >= ?),"
            " (SELECT count(DISTINCT trained_at) FROM heuristic_history)",
            [first],
        ).fetchall()
    print(f"{filled} of {arguments.count} days, {arguments.jobs} at a time: {spent}")
    if (filled, trainings) != (arguments.count, 1):
        sys.exit(f"Days were lost, or it trained {trainings} times.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = parser.add_subparsers(required=True)
    by_case = {case: cases.add_parser(case.__name__) for case in (rows, files, days)}
    for case, one in by_case.items():
        one.set_defaults(case=case)
    by_case[rows].add_argument("table", type=Path)
    by_case[rows].add_argument("--times", type=int, default=1)
    by_case[files].add_argument("--count", type=int, default=1000)
    by_case[days].add_argument("--count", type=int, default=120)
    by_case[days].add_argument("--jobs", type=int, default=4)
    by_case[days].add_argument("--timed", action="store_true", help="on the CPU, with no archive")
    by_case[days].add_argument("--kill-after", type=float, help="and then run it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEWRIGHT_HOME"] = str(Path(folder, "home"))
        arguments.case(Path(folder), arguments)


if __name__ == "__main__":
    main()
