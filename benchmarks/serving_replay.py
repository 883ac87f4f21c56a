"""Scores vLLM's file from a few replayed timings of each layer of an exhaustive sweep.

    python -m benchmarks.serving_replay SWEEP.parquet [--budget 800] [--seeds 3]

Each layer gets a new home, `run --replay` and `export vllm`. The file is scored at every token
count of the sweep, as the best recorded time over that of the nearest key's config.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from tilewright.core import servers
from tilewright.core.serving_layers import MOE_DIMS, Experts
from tilewright.core.targets import BUILT_IN_TARGETS


def tuned_entries(layer: pl.DataFrame, budget: int, seed: int) -> dict[int, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        layer.write_parquet(table := Path(folder, "layer.parquet"))
        run = f"run --replay {table.name} --dims {','.join(MOE_DIMS)} --tier {budget} --seed {seed}"
        home = os.environ | {"TILEWRIGHT_HOME": str(Path(folder, "home"))}
        for command in (run, "export vllm -o out"):
            words = [sys.executable, "-m", "tilewright", *command.split()]
            subprocess.run(words, cwd=folder, env=home, check=True, capture_output=True)
        [file] = Path(folder, "out").iterdir()
        return {int(key): entry for key, entry in json.loads(file.read_text()).items()}


def efficiencies(layer: pl.DataFrame, entries: dict[int, dict[str, Any]]) -> list[float]:
    found = []
    for (tokens,), rows in layer.sort("tokens").group_by("tokens", maintain_order=True):
        entry = entries[min(entries, key=lambda key: abs(key - tokens))]
        found.append(min(rows["time_us"]) / rows.filter(**entry)["time_us"][0])
    return found


def summary(values: list[float]) -> str:
    return f"{statistics.geometric_mean(values):.4f} (worst {min(values):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--budget", type=int, default=800)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for _, rows in pl.read_parquet(arguments.sweep).group_by(MOE_DIMS[1:], maintain_order=True):
        first = rows.row(0, named=True)
        layer = Experts(*(first[name] for name in (*MOE_DIMS[1:], "dtype", "scaling")))
        target = BUILT_IN_TARGETS["h100"]  # vLLM has one default for all NVIDIA GPUs
        defaults = {
            n: servers.to_entry(servers.default_config(servers.VLLM, layer, n, target))
            for n in rows["tokens"].unique()
        }
        print(f"{layer}\n  default: {summary(default := efficiencies(rows, defaults))}")
        for seed in range(arguments.seeds):
            ours = efficiencies(rows, tuned_entries(rows, arguments.budget, seed))
            slowest = max(before / after for before, after in zip(default, ours, strict=True))
            print(f"  seed {seed}: {summary(ours)}, at most {slowest:.3f} of the default's time")


if __name__ == "__main__":
    main()
