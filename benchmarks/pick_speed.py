"""Print the time of one pick in C++ and Python, beside CK's rule, and the size of each export.

python -m benchmarks.pick_speed [--table TIMINGS [--dims A,B]] [--compiler g++]

With no table, it measures a GEMM's policy and those of two kernels with named sizes.
"""

import argparse
import runpy
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.dense_tables import DATA, DenseTable
from tilewright import load_policy
from tilewright.core.instances import parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.exports import EXPORTERS
from tilewright.exports.names import cpp_name, named_policies
from tilewright.learning.family_timings import split_by_family
from tilewright.learning.training import train_model
from tilewright.policy.policy import MAX_WINNERS, VariantPolicy
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary

H100 = BUILT_IN_TARGETS["h100"]
HARNESS = Path(__file__).with_suffix(".cpp")
TABLES = {
    DATA / "gemm_sweep.parquet": "",
    DATA / "attention.parquet": "heads,seq,HEAD_DIM",  # some of its configs have size limits
    DATA / "moe.parquet": "tokens,experts,top_k,n,k",
}
PICKS = 16_384  # too many for the branch predictor to learn
PICKS_IN_A_PASS = 128  # in Python


def trained(table: Path, dims: str, folder: Path) -> PolicySet:
    """Train a policy with a full table of winners: the slowest pick and the largest file."""
    [timings] = split_by_family(DenseTable.read(table, dims).rows.with_columns(age=0))
    stored_model = train_model(timings, H100, folder)
    assert stored_model
    best = timings.training.sort("time_us").unique("problem", keep="first", maintain_order=True)
    winners = {
        parse_problem(problem).sizes: parse_config(config)
        for problem, config in best.tail(MAX_WINNERS).select("problem", "config").iter_rows()
    }
    [(variant, policy)] = stored_model.policies().items()
    data = TrainingSummary(len(timings.training), len(best), ["recorded"])
    scores, policies = {"policy": Score(0, 0)}, {variant: policy.with_winners(winners)}
    return PolicySet(stored_model.id, H100, variant.op, table.stem, data, scores, policies)


def random_sizes(policy: VariantPolicy) -> list[list[int]]:
    """Return sizes from all over the trained range. A GEMM's batch is left out."""
    low, high = np.log2(policy.ranges[: 3 if policy.variant.has_shape else None]).T
    sizes = 2 ** np.random.default_rng(0).uniform(low, high, (PICKS, len(low)))
    rows: list[list[int]] = sizes.round().astype(int).tolist()
    return rows


def cpp_nanoseconds(
    compiler: str, folder: Path, name: str, policy: VariantPolicy
) -> Iterator[tuple[str, str, float, float]]:
    sizes, program = random_sizes(policy), folder / "time_picks"
    whole = (axis for axis, value in policy.configs[0].items if isinstance(value, int))
    axes = "+".join(f"config.{cpp_name(axis)}" for axis in whole)
    macros = f"-DPOLICY={name}", f"-DDIMS={len(sizes[0])}", f"-DSUM_OF_AXES={axes}"
    lists = {"never the same": sizes, "64 in a loop": sizes[:64] * (PICKS // 64)}
    for level in ("-O2", "-O3"):
        build = [compiler, "-std=c++17", level, *macros, "-I", folder, HARNESS, "-o", program]
        subprocess.run(list(map(str, build)), check=True)
        for label, rows in lists.items():
            text = " ".join(str(size) for row in rows for size in row)
            ours, rule = subprocess.check_output(program, input=text, text=True).split()
            yield f"{compiler} {level}", label, float(ours), float(rule)


def python_nanoseconds(select: Callable[..., object], calls: Sequence[dict[str, int]]) -> float:
    """Return the median of many short passes, since other processes disturb some of them."""
    passes = []
    for first in range(0, len(calls), PICKS_IN_A_PASS):
        start = time.perf_counter_ns()
        for sizes in calls[first : first + PICKS_IN_A_PASS]:
            select(**sizes)
        passes.append((time.perf_counter_ns() - start) / PICKS_IN_A_PASS)
    return statistics.median(passes)


def measure(policy_set: PolicySet, compiler: str, folder: Path) -> str:
    exact = (exporter for exporter in EXPORTERS.values() if exporter.is_exact)
    files = [file for exporter in exact for file in exporter.render([policy_set]).files.items()]
    for file, text in files:
        (folder / file).write_text(text, "utf-8")
    [(name, _, policy)] = named_policies([policy_set])
    calls = [dict(zip(policy.variant.dims, row, strict=False)) for row in random_sizes(policy)]
    functions = {
        "Python export": runpy.run_path(str(folder / "tilewright_h100.py"))[name],
        "load_policy": load_policy(folder / "tilewright_h100.json").select,
    }
    lines = [
        *cpp_nanoseconds(compiler, folder, name, policy),
        *((how, "never the same", python_nanoseconds(f, calls)) for how, f in functions.items()),
    ]
    sizes = ", ".join(f"{file} {len(text.encode()):,}" for file, text in files)
    headers = (name, "sizes", "policy, ns", "CK's rule, ns")
    return f"{tabulate(lines, headers, floatfmt='.1f')}\nBytes: {sizes}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--dims", default="", help="the table's size columns, if it is no GEMM")
    parser.add_argument("--compiler", default="g++")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep models, for a rerun")
    options = parser.parse_args()
    for table, dims in ({options.table: options.dims} if options.table else TABLES).items():
        with tempfile.TemporaryDirectory() as name:
            policy_set = trained(table, dims, options.keep or Path(name))
            print(measure(policy_set, options.compiler, Path(name)), flush=True)


if __name__ == "__main__":
    main()
