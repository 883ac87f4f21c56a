"""Print the nanoseconds that one pick takes in C++, beside CK's rule, and the size of each export.

python -m benchmarks.pick_speed [--table TIMINGS] [--compiler g++]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.dense_tables import DATA, DenseTable
from tilewright.core.instances import parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.exports import EXPORTERS
from tilewright.learning.family_timings import split_by_family
from tilewright.learning.training import train_model
from tilewright.policy.policy import MAX_WINNERS
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary

H100 = BUILT_IN_TARGETS["h100"]
HARNESS = Path(__file__).with_suffix(".cpp")
PICKS = 16_384  # too many for the branch predictor to learn


def trained(table: Path, folder: Path) -> PolicySet:
    """Train a policy with a full table of winners: the slowest pick and the largest file."""
    [timings] = split_by_family(DenseTable.read(table).rows.with_columns(age=0))
    stored_model = train_model(timings, H100, folder)
    assert stored_model
    best = timings.training.sort("time_us").unique("problem", keep="first", maintain_order=True)
    winners = {
        parse_problem(problem).shape: parse_config(config)
        for problem, config in best.tail(MAX_WINNERS).select("problem", "config").iter_rows()
    }
    policies = {v: policy.with_winners(winners) for v, policy in stored_model.policies().items()}
    data = TrainingSummary(len(timings.training), len(best), ["recorded"])
    return PolicySet(
        stored_model.id, H100, "gemm", "timed", data, {"policy": Score(0, 0)}, policies
    )


def size_lists() -> dict[str, str]:
    sizes = (2 ** np.random.default_rng(0).uniform((0, 5, 6), (13, 15, 18), (PICKS, 3))).astype(int)
    lists = {"never the same": sizes, "64 in a loop": np.tile(sizes[:64], (PICKS // 64, 1))}
    return {name: " ".join(map(str, rows.ravel())) for name, rows in lists.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default=DATA / "gemm_sweep.parquet")
    parser.add_argument("--compiler", default="g++")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep the model, for a rerun"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        policy_set = trained(options.table, options.keep or folder)
        exact = (exporter for exporter in EXPORTERS.values() if exporter.is_exact)
        files = [file for exporter in exact for file in exporter.render([policy_set]).files.items()]
        for file, text in files:
            (folder / file).write_text(text)
        for level in ("-O2", "-O3"):
            program = folder / "time_picks"
            build = [options.compiler, "-std=c++17", level, "-I", folder, HARNESS, "-o", program]
            subprocess.run(build, check=True)
            for label, sizes in size_lists().items():
                printed = subprocess.check_output(program, input=sizes, text=True)
                lines.append((level, label, *map(float, printed.split())))
    headers = (options.compiler, "sizes", "policy, ns", "CK's rule, ns")
    print(tabulate(lines, headers, floatfmt=".1f"), end="\n\n")
    print(tabulate([(file, len(text.encode())) for file, text in files], ("export", "bytes")))


if __name__ == "__main__":
    main()
