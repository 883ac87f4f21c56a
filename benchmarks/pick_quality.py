"""Print the efficiency of each method's picks, by cross-validation over shapes.

python -m benchmarks.pick_quality                      the H100 sweep, and a replayed day of it
python -m benchmarks.pick_quality --edges              shapes outside the trained range
python -m benchmarks.pick_quality --amd mi100 mi250x   Tensile sweeps, leaving one shape out
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from tabulate import tabulate

from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Shape
from tilewright.core.targets import BUILT_IN_TARGETS, Target
from tilewright.learning.baselines.rules import baseline_picks
from tilewright.learning.candidates import clamp_split
from tilewright.learning.family_timings import split_by_family
from tilewright.learning.training import train_model
from tilewright.warehouse.loads import ImportOverrides, read_load

SHARED = Path(__file__).resolve().parents[2] / "shared"
H100 = BUILT_IN_TARGETS["h100"]
AMD_SWEEPS = {
    "mi100": ("tensile-csv/mi100_sgemm_nn_gsu.csv.gz", Target("mi100", "gfx908", 120)),
    "mi250x": ("dense-amd/mi250x_hhs_nn_joined.csv.gz", Target("mi250x", "gfx90a", 110)),
    "gfx906": ("tensile-csv/vega20_hgemm_tn_megatron.csv.gz", Target("vega20", "gfx906", 60)),
}
H100_ROWS = {
    "single_config": ("Best single config", ""),
    "ck_rule": ("CK's rule with the best single tile", ""),
    "nearest_shape": ("Winner of the nearest measured shape", ""),
    "tensile_trees": ("Tensile's decision trees", ""),
    "model": ("Model, all rows", "0.987 / 0.96"),
    "policy": ("Policy, all rows", "0.985 / 0.955"),
    "replay": ("Exported policy after one daily run", "0.98 / 0.94"),
}
MAX_TRAINED = Shape(1024, 8192, 32768)  # --edges trains on nothing larger
FIGURES = ("shapes", "geomean", "p10", "worst")

Picks = dict[Problem, Config]
Scorer = Mapping[str, Callable[..., Any]]


def read_rows(path: Path, target: Target) -> pl.DataFrame:
    rows = read_load(path, ImportOverrides(target=target)).rows.filter(
        pl.col("quarantine_reason").is_null()
    )
    columns = ("op", "family", "problem", "config", "version", "occupancy", "status", "time_us")
    return rows.select(*columns, age=0).sort("problem", "config")


def problems_of(rows: pl.DataFrame) -> list[Problem]:
    return [parse_problem(key) for key in rows["problem"].unique(maintain_order=True)]


def folds_of(problems: Sequence[Problem], count: int) -> list[list[Problem]]:
    order = np.random.default_rng(1).permutation(len(problems))
    return [[problems[i] for i in part] for part in np.array_split(order, min(count, len(order)))]


def unseen_picks(rows: pl.DataFrame, target: Target, unseen: Sequence[Problem]) -> dict[str, Picks]:
    """Train as `tilewright train` would without `unseen`, and return each method's picks."""
    [timings] = split_by_family(rows.filter(~pl.col("problem").is_in([p.key for p in unseen])))
    with tempfile.TemporaryDirectory() as folder:
        stored_model = train_model(timings, target, Path(folder))
        assert stored_model
        [policy] = stored_model.policies().values()
        picks = stored_model.picks(unseen) | baseline_picks(
            stored_model.model, timings, unseen, None
        )
    low, high = np.array(policy.tables["ranges"]).T
    picks["clamped_to_range"] = {
        p: clamp_split(policy.pick(Shape(*np.clip(p.shape, low, high).tolist())), p.shape)
        for p in unseen
    }
    return picks


def replayed_picks(table: pl.DataFrame, unseen: Sequence[Problem]) -> Picks:
    """Replay one daily run in an empty home, and return the picks of its Python export."""
    with tempfile.TemporaryDirectory() as folder:
        home, recording = Path(folder, "home"), Path(folder, "recording.parquet")
        sizes = pl.DataFrame([problem.shape._asdict() for problem in unseen])
        table.join(sizes, ["m", "n", "k"], "anti").write_parquet(recording)
        command = [str(Path(sys.executable).with_name("tilewright")), "run", "--target", H100.name]
        command += ["--replay", str(recording), "--tier", "daily", "--date", "2026-12-25"]
        environment = {**os.environ, "TILEWRIGHT_HOME": str(home)}
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        module = runpy.run_path(str(next(home.rglob("tilewright_h100.py"))))
    [name] = module["__all__"]
    return {problem: Config.of(module[name](*problem.shape)) for problem in unseen}


def figures(scorer: Scorer, table: pl.DataFrame, picks: Picks) -> list[float]:
    frame = pl.DataFrame([{**p.shape._asdict(), **config.axes} for p, config in picks.items()])
    return list(scorer["summary"](scorer["efficiencies"](table, frame)).values())


def h100_table(path: Path, scorer: Scorer, folds: int) -> str:
    table, rows = pl.read_parquet(path), read_rows(path, H100)
    picks: dict[str, Picks] = defaultdict(dict)
    for unseen in folds_of(problems_of(rows), folds):
        for method, found in unseen_picks(rows, H100, unseen).items():
            picks[method] |= found
        picks["replay"] |= replayed_picks(table, unseen)
    lines = [
        (label, *figures(scorer, table, picks[method]), goal)
        for method, (label, goal) in H100_ROWS.items()
    ]
    return tabulate(lines, (f"H100, {folds} folds", *FIGURES, "target"), floatfmt=".4f")


def edges_table(path: Path, scorer: Scorer) -> str:
    table, rows = pl.read_parquet(path), read_rows(path, H100)
    excess = {p: max(np.divide(p.shape, MAX_TRAINED)) for p in problems_of(rows)}
    picks = unseen_picks(rows, H100, [p for p in excess if excess[p] > 1])
    lines = []
    for label, low, high in (("up to 2x", 1, 2), ("2x to 8x", 2, 8)):
        for method in ("policy", "clamped_to_range", "ck_rule"):
            in_band = {p: config for p, config in picks[method].items() if low < excess[p] <= high}
            lines.append((label, method, *figures(scorer, table, in_band)))
    return tabulate(lines, ("past the edge", "method", *FIGURES), floatfmt=".4f")


def amd_lines(name: str, samples: Path, scorer: Scorer, folds: int) -> Iterator[Sequence[object]]:
    """Yield each method's scores on a dense sweep, in which every pick has a measured time."""
    file, target = AMD_SWEEPS[name]
    rows = read_rows(samples / file, target)
    rows = rows.with_columns(efficiency=pl.col("time_us").min().over("problem") / pl.col("time_us"))
    mean = pl.col("efficiency").log().mean().over("config")
    fixed = rows.filter(config=pl.col("config").get(mean.arg_max()))
    scores = defaultdict(list, {"best fixed kernel, in hindsight": fixed["efficiency"].to_list()})
    for unseen in folds_of(problems_of(rows), folds):
        picks = unseen_picks(rows, target, unseen)
        for method in ("single_config", "nearest_shape", "model", "policy"):
            for problem, config in picks[method].items():
                found = rows.filter(problem=problem.key, config=config.key)["efficiency"]
                scores[method] += found.to_list()  # only a baseline can name an untimed config
    for method, values in scores.items():
        yield name, method, *scorer["summary"](values).values()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--table", type=Path, default=SHARED / "h100" / "gemm.parquet")
    parser.add_argument("--scorer", type=Path, default=SHARED / "tools" / "score_picks.py")
    parser.add_argument("--samples", type=Path, default=SHARED / "samples")
    parser.add_argument("--folds", type=int, help="default: 4, or with --amd one for each shape")
    parser.add_argument("--edges", action="store_true")
    parser.add_argument("--amd", nargs="+", choices=AMD_SWEEPS)
    options = parser.parse_args()
    scorer = runpy.run_path(str(options.scorer))
    if options.amd:
        folds = options.folds or sys.maxsize
        lines = [
            row for name in options.amd for row in amd_lines(name, options.samples, scorer, folds)
        ]
        print(tabulate(lines, ("sweep", "method", *FIGURES), floatfmt=".4f"))
    elif options.edges:
        print(edges_table(options.table, scorer))
    else:
        print(h100_table(options.table, scorer, options.folds or 4))


if __name__ == "__main__":
    main()
