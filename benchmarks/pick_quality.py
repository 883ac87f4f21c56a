"""Print the efficiency of the exported policy on sizes that it never saw, beside simple rules.

python -m benchmarks.pick_quality [FOLDER...] [--only PART...] [--folds N]

Every policy is made by the `tilewright` command in an empty home, and read from its JSON export.
Some lines need a table that is not in this repository, which is looked for under each FOLDER: the
older kernel's gemm.parquet, a second day.jsonl.gz, or Tensile's sweeps. A line whose table is not
found is left out.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.dense_tables import DATA, DenseTable, Efficiencies
from tilewright import load_policy
from tilewright.cli import main as tilewright
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Shape
from tilewright.core.targets import Target

ROOT = Path(__file__).parents[1]
KERNELS = {
    "rmsnorm": "rows,cols",
    "attention": "heads,seq,HEAD_DIM",
    "decode": "batch,kv_heads,group,seq",
    "moe": "tokens,experts,top_k,n,k",
}
AMD_SWEEPS = {
    "mi100_sgemm_nn_gsu.csv.gz": Target("mi100", "gfx908", 120),
    "mi250x_hhs_nn_joined.csv.gz": Target("mi250x", "gfx90a", 110),
    "vega20_hgemm_tn_megatron.csv.gz": Target("vega20", "gfx906", 60),
}
OWN_SWEEP, OLD_SWEEP = "gemm_sweep.parquet", "gemm.parquet"  # of a newer and an older kernel
DAYS = ("h100-daily.jsonl.gz", "day.jsonl.gz")
FOLDS = 5
MAX_TRAINED = Shape(1024, 8192, 32768)  # the part `edges` trains on nothing larger
OLD_DATE, DATE = "2026-12-25", "2026-12-26"

Line = tuple[str, Efficiencies]
Train = Callable[[Path, pl.DataFrame], None]


def command(home: Path, *arguments: object) -> None:
    os.environ["TILEWRIGHT_HOME"] = str(home)
    with contextlib.redirect_stdout(sys.stderr):
        tilewright([*map(str, arguments)], standalone_mode=False)


def replay(tier: object, home: Path, rows: pl.DataFrame, date: str = DATE) -> None:
    rows.write_parquet(table := home.with_name("table.parquet"))
    command(home, "run", "--replay", table, "--tier", tier, "--date", date)


def replay_after(earlier_home: Path, tier: int, home: Path, rows: pl.DataFrame) -> None:
    shutil.copytree(earlier_home, home, symlinks=True)
    replay(tier, home, rows)


def train_on(home: Path, rows: pl.DataFrame | Path) -> None:
    table = rows if isinstance(rows, Path) else home.with_name("table.parquet")
    if isinstance(rows, pl.DataFrame):
        rows.with_columns(date=pl.lit(DATE)).write_parquet(table)
    command(home, "import", table)
    command(home, "train")


@contextlib.contextmanager
def empty_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield Path(folder, "home")


def score_export(home: Path, table: DenseTable, unseen: Sequence[Problem]) -> Efficiencies:
    [export], variant = home.glob("exports/*/tilewright_*.json"), unseen[0].variant
    filters = {"dtype": variant.dtype} | ({"layout": variant.layout} if variant.has_shape else {})
    policy = load_policy(export, op=variant.op, **filters)
    return table.score(unseen, [[*map(Config.of, policy.top(4, **p.dims))] for p in unseen])


def joined(parts: Iterable[Efficiencies]) -> Efficiencies:
    return Efficiencies(*([*itertools.chain(*lists)] for lists in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Benchmark:
    """Each public method is a part of the table, and yields its lines."""

    folders: Sequence[Path]
    folds: int  # how many of the `FOLDS` to run

    def kernels(self) -> Iterator[Line]:
        return self._four_kernels("2,000 timings", partial(replay, 2000))

    def dense(self) -> Iterator[Line]:
        return self._four_kernels("all rows", train_on)

    def days(self) -> Iterator[Line]:
        """Train on a whole default day of all ops, and score its fp16 rcr GEMM."""
        table = DenseTable.read(DATA / OWN_SWEEP)
        for day in itertools.chain(*map(self._find, DAYS)):
            with empty_home() as home:
                train_on(home, day)
                seen = set(pl.read_ndjson(day, infer_schema_length=None)["problem"])
                unseen = [problem for problem in table.problems if problem.key not in seen]
                yield f"GEMM, a default day ({day.name})", score_export(home, table, unseen)

    def gemm(self) -> Iterator[Line]:
        for path in self._find(OLD_SWEEP):
            scores = self._cross_validate(DenseTable.read(path), partial(replay, "daily"))
            yield "GEMM, one replayed day of one kernel", scores

    def warm(self) -> Iterator[Line]:
        """Time the newer kernel, with and without a day of the older one on other shapes."""
        table = DenseTable.read(DATA / OWN_SWEEP)
        for tier in (2000, 500):
            scores = self._cross_validate(table, partial(replay, tier))
            yield f"New kernel, cold, {tier:,} timings", scores
        for path in self._find(OLD_SWEEP):
            old = DenseTable.read(path).without(table.problems)
            old = old.with_columns(family=pl.lit(table.rows["family"][0]), version=pl.lit("older"))
            with empty_home() as earlier:
                replay("daily", earlier, old, OLD_DATE)
                for tier in (500, 1000):
                    scores = self._cross_validate(table, partial(replay_after, earlier, tier))
                    yield f"New kernel, warm, {tier:,} timings", scores

    def edges(self) -> Iterator[Line]:
        """Train on the smaller shapes, and score those outside the trained range."""
        for table in map(DenseTable.read, self._find(OLD_SWEEP)):
            excess = {p: max(np.divide(p.shape, MAX_TRAINED)) for p in table.problems}
            with empty_home() as home:
                replay("daily", home, table.without([p for p in excess if excess[p] > 1]))
                for low, high in ((1, 2), (2, 8)):
                    unseen = [p for p in excess if low < excess[p] <= high]
                    yield (
                        f"GEMM, {low}x to {high}x past the range",
                        score_export(home, table, unseen),
                    )

    def amd(self) -> Iterator[Line]:
        for name, target in AMD_SWEEPS.items():
            for path in self._find(name):
                scores = self._cross_validate(DenseTable.read(path, target=target), train_on)
                yield f"Tensile on {target.name}, all rows", scores

    def _four_kernels(self, label: str, train: Train) -> Iterator[Line]:
        parts = []
        for name, dims in KERNELS.items():
            table = DenseTable.read(DATA / f"{name}.parquet", dims)
            parts.append(self._cross_validate(table, train))
            yield f"{name}, {label}", parts[-1]
        yield f"The four kernels, {label}", joined(parts)

    def _find(self, name: str) -> list[Path]:
        """Return the first file of this name, if there is one."""
        return [path for folder in self.folders for path in sorted(folder.rglob(name))][:1]

    def _cross_validate(self, table: DenseTable, train: Train) -> Efficiencies:
        parts = []
        for unseen in table.folds(FOLDS)[: self.folds]:
            with empty_home() as home:
                train(home, table.without(unseen))
                parts.append(score_export(home, table, unseen))
        return joined(parts)


def format_line(label: str, scores: Efficiencies) -> str:
    policy, *others = map(statistics.geometric_mean, scores)
    figures = (f"{value:.4f}" for value in (policy, np.quantile(scores.policy, 0.1), *others))
    return f"| {label} | {len(scores.policy)} | {' | '.join(figures)} |"


def main() -> None:
    usual, others = ["kernels", "dense", "days", "gemm", "warm"], ["edges", "amd"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--only", nargs="+", choices=usual + others, default=usual)
    parser.add_argument("--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS)
    options = parser.parse_args()
    folders = [ROOT / "examples", *map(Path.resolve, options.folders)]
    benchmark = Benchmark(folders, options.folds)
    print("| | Sizes | Policy | p10 | Best of its top 4 | Best single config | Nearest size |")
    print("|---" * 7 + "|", flush=True)
    for part in options.only:
        for line in getattr(benchmark, part)():
            print(format_line(*line), flush=True)


if __name__ == "__main__":
    main()
