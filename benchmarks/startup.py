"""Measures how quickly commands start, as ratios to the libraries that they cannot do without.

Run `python -m benchmarks.startup` on an idle machine. Each figure is the median of the repeats,
and the command and its floor take turns.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tilewright

EXAMPLE_DAY = Path(__file__).parents[1] / "examples" / "h100-daily.jsonl.gz"
COMMAND = str(Path(sys.executable).with_name("tilewright"))
ONE_QUERY = "import click, duckdb; duckdb.connect().execute('SELECT 1').fetchall()"
SELECT = ("select", "--dtype", "fp16", "--layout", "rcr", "--shape", "64x4096x14336")


def measure(command: Sequence[str], home: Path) -> tuple[float, float]:
    """Return the CPU seconds and the wall seconds of one run of `command`."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = os.environ | {"TILEWRIGHT_HOME": str(home), "GX_ANALYTICS_ENABLED": "false"}
    subprocess.run(command, env=environment, cwd=home.parent, check=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall


def medians(cases: dict[str, Callable[[int], float]], repeats: int) -> dict[str, float]:
    rounds = [[case(repeat) for case in cases.values()] for repeat in range(repeats)]
    return dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def report_queries(home: Path, repeats: int) -> None:
    seconds = medians(
        {
            "click, DuckDB and one query": lambda _: measure(_python(ONE_QUERY), home)[0],
            "sql": lambda _: measure([COMMAND, "sql", "SELECT count(*) FROM results"], home)[0],
            "select": lambda _: measure([COMMAND, *SELECT], home)[0],
        },
        repeats,
    )
    floor = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"{name:32} {value:5.2f} CPU s  {value / floor:5.2f}x")


def report_imports(home: Path, repeats: int) -> None:
    def import_one_row(into: Path, repeat: int, *flags: str) -> float:
        (path := home.parent / "row.csv").write_text(f"m,n,k,time_us\n64,64,64,{5 + repeat}\n")
        return measure([COMMAND, "import", str(path), "--target", "h100", *flags], into)[1]

    seconds = medians(
        {
            "Great Expectations": lambda _: measure(_python("import great_expectations"), home)[1],
            "import --dry-run": lambda repeat: import_one_row(home, repeat, "--dry-run"),
            "import, a home in use": lambda repeat: import_one_row(home, repeat),
            "import, a new home": lambda repeat: import_one_row(home.with_name(f"new{repeat}"), 0),
        },
        repeats,
    )
    floor = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"{name:32} {value:5.2f} s wall {value - floor:+5.2f} s")


def _python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        workspace = tilewright.Workspace(Path(folder, "home"))
        workspace.import_results(EXAMPLE_DAY)
        workspace.train()
        report_queries(workspace.path, 3 * repeats)
        report_imports(workspace.path, repeats)


if __name__ == "__main__":
    main()
