"""Tunes a model's experts from an empty cache, and scores the file against an exhaustive sweep.

    python -m benchmarks.gpu.serving MODEL [--server vllm] [--server-path FOLDER] [--out FOLDER]

The server's own lookup reads the file. The fastest configs of the sweep are timed again beside the
file's, so that the luck of one timing among hundreds counts for neither.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tilewright.core import servers
from tilewright.core.instances import Config, Instance
from tilewright.core.log import format_table, log_to_stderr
from tilewright.core.model_options import ModelOptions
from tilewright.core.serving_layers import MOE_OP, USUAL_TOKENS, Experts
from tilewright.core.status import Status
from tilewright.formats.model_config import read_model
from tilewright.gpu_runner.server_kernels.provider import ServerProvider
from tilewright.serving.search import TUNED_TOKENS, time_afresh
from tilewright.tuning.rows import row_config
from tilewright.tuning.session import Workers, open_workers

# Each lies in the middle of a gap between two counts that the tuner times.
OTHER_TOKENS = (
    10, 14, 20, 28, 40, 56, 72, 88, 112, 144, 224, 288, 448, 576, 896, 1152, 1792, 2304, 3584, 5120,
)  # fmt: skip
# Odd counts need builds of their own, so these are compared only with the default.
ODD_TOKENS = (5, 7, 9, 17, 33, 63, 65, 97, 129, 257, 513, 1025)
FINALISTS = 4

Pick = Callable[[int], Config]
Times = Mapping[int, Mapping[Config, float]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--server", default=servers.VLLM)
    parser.add_argument("--server-path", type=Path)
    parser.add_argument("--quantization", default="fp8_block")
    parser.add_argument("--budget")
    parser.add_argument("--out", type=Path, default=Path("serving-benchmark"))
    arguments = parser.parse_args()
    assert not {*OTHER_TOKENS, *ODD_TOKENS} & {*TUNED_TOKENS}
    arguments.out.mkdir(parents=True)
    log_to_stderr()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        with open_workers() as workers:  # they are idle during the tuning, which starts its own
            score(arguments, tune(arguments), workers)


def tune(arguments: argparse.Namespace) -> Path:
    command = [sys.executable, "-m", "tilewright", "tune", "--serving", arguments.server]
    command += [str(arguments.model), "--layers", "moe"]
    for flag in ("server_path", "quantization", "budget", "out"):
        if value := getattr(arguments, flag):
            command += [f"--{flag.replace('_', '-')}", str(value)]
    started = time.time()
    subprocess.run(command, check=True)
    file: Path = min(arguments.out.rglob("E=*.json"))  # a `_down` file sorts later
    written_s, ended_s = file.stat().st_mtime - started, time.time() - started
    print(f"\nThe file was written after {written_s:.0f} s. The command took {ended_s:.0f} s.")
    return file


def score(arguments: argparse.Namespace, file: Path, workers: Workers) -> None:
    model = read_model(arguments.model, ModelOptions(quantization=arguments.quantization))
    [layer] = {each.layer for each in model.layers if isinstance(each.layer, Experts)}
    provider = ServerProvider(
        f"{arguments.server}_sweep", arguments.server, MOE_OP, arguments.server_path
    )
    with workers.session(provider, arguments.out / "sweep.jsonl") as session:
        target, provider.reported_name = session.target, session.device.name
        picks: dict[str, Pick] = {
            "default": lambda n: provider.default(layer, n, target),
            "today": lambda n: provider.today(layer, n, target),
            "ours": lambda n: provider.today(layer, n, target, file),
        }

        def instances(tokens: int, configs: Sequence[Config]) -> list[Instance]:
            return [Instance(layer.problem(tokens), provider.name, c) for c in configs]

        swept = sorted(USUAL_TOKENS + OTHER_TOKENS)
        every = [
            i
            for n in swept
            for i in instances(n, provider.family.configs(layer.problem(n), target))
        ]
        rows = [
            row for row in session.measure(every, label="Sweeping") if row["status"] == Status.OK
        ]
        rows.sort(key=lambda row: row["time_us"])
        finalists = []
        for tokens in (*swept, *ODD_TOKENS):
            key = layer.problem(tokens).key
            fastest = [row_config(row) for row in rows if row["problem"] == key][:FINALISTS]
            finalists += instances(tokens, [*fastest, *(pick(tokens) for pick in picks.values())])
        found = time_afresh(
            [*dict.fromkeys(finalists)], lambda i, label: session.measure(i, True, label), "Finals"
        )
    times: dict[int, dict[Config, float]] = {}
    for instance, time_us in found.items():
        if isinstance(time_us, float):
            times.setdefault(instance.problem.dims["tokens"], {})[instance.config] = time_us
    print(
        f"\n{session.device.name}, {provider.version('')}: {len(rows):,} of {len(every):,} worked"
    )
    report(times, picks)


def report(times: Times, picks: Mapping[str, Pick]) -> None:
    def efficiency(name: str, tokens: int) -> float:
        return min(times[tokens].values()) / times[tokens][picks[name](tokens)]

    groups = {"usual": USUAL_TOKENS, "others": OTHER_TOKENS, "both": USUAL_TOKENS + OTHER_TOKENS}
    rows = [[str(n), *(f"{efficiency(p, n):.3f}" for p in picks)] for n in sorted(groups["both"])]
    for group, counts in groups.items():
        values = ([efficiency(name, n) for n in counts] for name in picks)
        rows.append(
            [group, *(f"{statistics.geometric_mean(v):.4f} ({min(v):.3f})" for v in values)]
        )
    print(format_table(["tokens", *picks], rows))
    ratio, tokens = max((efficiency("default", n) / efficiency("ours", n), n) for n in times)
    print(
        f"At worst, of {len(times)} counts, ours takes {ratio:.3f} of the default's time: {tokens}"
    )


if __name__ == "__main__":
    main()
