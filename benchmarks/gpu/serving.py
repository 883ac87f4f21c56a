"""Tunes a model's experts from an empty cache, and scores the file against an exhaustive sweep.

    python -m benchmarks.gpu.serving MODEL [--server vllm] [--server-path FOLDER] [--out FOLDER]

The server's own lookup reads the file. The fastest configs of the sweep are timed again beside the
file's, so that the luck of one timing among hundreds counts for neither. Token counts are swept in
a random order and printed as they finish, so a run that is cut short still gives a fair sample.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from tilewright import tune_cli
from tilewright.core import servers
from tilewright.core.instances import Config, Instance
from tilewright.core.model_options import ModelOptions
from tilewright.core.serving_layers import MOE_OP, USUAL_TOKENS, Experts
from tilewright.core.status import Status
from tilewright.formats.model_config import read_model

if TYPE_CHECKING:
    from tilewright.gpu_runner.server_kernels.provider import ServerProvider
    from tilewright.tuning.session import Session

# Each lies in the middle of a gap between two counts that the tuner times.
OTHER_TOKENS = (
    10, 14, 20, 28, 40, 56, 72, 88, 112, 144, 224, 288, 448, 576, 896, 1152, 1792, 2304, 3584, 5120,
)  # fmt: skip
# Odd counts need builds of their own, so these are compared only with the default.
ODD_TOKENS = (5, 7, 9, 11, 13, 15, 17, 19, 23, 27, 31, 33, 47, 63, 65, 97, 129, 257, 513, 1025)
FEW_TOKENS = (1, 2, 4)  # so do these. Theirs are compiled while other counts are swept
FINALISTS, COUNTS_AT_ONCE = 4, 4

Times = Mapping[int, Mapping[Config, float]]


def main() -> None:
    started = time.time()  # before torch is imported
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--server", default=servers.VLLM)
    parser.add_argument("--server-path", type=Path)
    parser.add_argument("--quantization", default="fp8_block")
    parser.add_argument("--out", type=Path, default=Path("serving-benchmark"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    words = ["--serving", arguments.server, str(arguments.model), "--layers", "moe"]
    for flag in ("server_path", "quantization", "out"):
        if value := getattr(arguments, flag):
            words += [f"--{flag.replace('_', '-')}", str(value)]

    with ExitStack() as stack:
        os.environ["TRITON_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        from tilewright.gpu_runner.server_kernels.provider import ServerProvider
        from tilewright.tuning import session

        # The command starts its processes as usual, and the sweep goes on with them.
        open_workers = session.open_workers
        workers = cache(lambda: stack.enter_context(open_workers()))
        with mock.patch.object(session, "open_workers", lambda: nullcontext(workers())):
            if status := tune_cli.main(words):
                raise SystemExit(status)
        file = min(arguments.out.rglob("E=*.json"))  # a `_down` file sorts later
        written_s, ended_s = file.stat().st_mtime - started, time.time() - started
        print(f"\nThe file was written after {written_s:.0f} s. The command took {ended_s:.0f} s.")

        model = read_model(arguments.model, ModelOptions(quantization=arguments.quantization))
        [layer] = {each.layer for each in model.layers if isinstance(each.layer, Experts)}
        name = f"{arguments.server}_{MOE_OP}"
        provider = ServerProvider(name, arguments.server, MOE_OP, arguments.server_path)
        with workers().session(provider, arguments.out / "timings" / f"{name}.jsonl") as timer:
            provider.reported_name = timer.device.name
            print(f"{timer.device.name}, {timer.device.versions[name]}")
            Scorer(provider, timer, layer, file).run()


class Scorer:
    def __init__(
        self, provider: "ServerProvider", session: "Session", layer: Experts, file: Path
    ) -> None:
        self.provider, self.session, self.layer, self.file = provider, session, layer, file
        self.efficiencies: dict[int, list[float]] = {}

    def run(self) -> None:
        from tilewright.gpu_runner.autotuned.builds import compiling

        counts = sorted(USUAL_TOKENS + OTHER_TOKENS + ODD_TOKENS)
        times = self.time_afresh({n: self.picks(n) for n in counts})
        ratios = {n: times[n][self.picks(n)[2]] / times[n][self.picks(n)[0]] for n in counts}
        print("Our time over the default's:", *(f"{n}: {r:.3f}" for n, r in ratios.items()))
        print(f"At worst, of {len(counts)} counts: {max(ratios.values()):.3f}")

        order = [n for n in USUAL_TOKENS + OTHER_TOKENS if n not in FEW_TOKENS]
        random.Random(0).shuffle(order)
        groups = [order[i : i + COUNTS_AT_ONCE] for i in range(0, len(order), COUNTS_AT_ONCE)]
        groups.insert(len(groups) // 2 + 1, [*FEW_TOKENS])
        self.sweep(groups[0])
        builds: Iterable[Any] = self.provider.jobs(self.every(FEW_TOKENS), self.session.target)
        with compiling([build for build in builds if not build.is_built()]):
            for group in groups[1:]:
                self.sweep(group)

    def picks(self, tokens: int) -> list[Config]:
        """Return the default, today's config and ours."""
        where = self.layer, tokens, self.session.target
        today = self.provider.today
        return [self.provider.default(*where), today(*where), today(*where, self.file)]

    def instances(self, tokens: int, configs: Iterable[Config]) -> list[Instance]:
        problem = self.layer.problem(tokens)
        return [Instance(problem, self.provider.name, c) for c in dict.fromkeys(configs)]

    def every(self, counts: Iterable[int]) -> list[Instance]:
        family, target = self.provider.family, self.session.target
        return [
            instance
            for n in counts
            for instance in self.instances(n, family.configs(self.layer.problem(n), target))
        ]

    def time_afresh(self, configs: Mapping[int, Iterable[Config]]) -> Times:
        from tilewright.serving.search import time_afresh

        instances = [i for n, each in configs.items() for i in self.instances(n, each)]
        found = time_afresh(
            instances, lambda i, label: self.session.measure(i, True, label), "Again"
        )
        times: dict[int, dict[Config, float]] = {n: {} for n in configs}
        for instance, time_us in found.items():
            if isinstance(time_us, float):
                times[instance.problem.dims["tokens"]][instance.config] = time_us
        return times

    def sweep(self, counts: list[int]) -> None:
        from tilewright.tuning.rows import row_config

        rows = self.session.measure(every := self.every(counts), label="Sweeping")
        rows = sorted((r for r in rows if r["status"] == Status.OK), key=lambda r: r["time_us"])
        print(f"{len(rows):,} of {len(every):,} worked. Efficiency of the default, today and ours:")
        finalists = {}
        for tokens in counts:
            key = self.layer.problem(tokens).key
            fastest = [row_config(row) for row in rows if row["problem"] == key][:FINALISTS]
            finalists[tokens] = fastest + self.picks(tokens)
        for tokens, timed in self.time_afresh(finalists).items():
            self.efficiencies[tokens] = [min(timed.values()) / timed[c] for c in self.picks(tokens)]
            print(f"  {tokens} tokens:", *(f"{value:.3f}" for value in self.efficiencies[tokens]))
        both = USUAL_TOKENS + OTHER_TOKENS
        for name, group in {"usual": USUAL_TOKENS, "other": OTHER_TOKENS, "all": both}.items():
            done = [self.efficiencies[n] for n in group if n in self.efficiencies]
            columns = zip(*done, strict=True)
            cells = (f"{statistics.geometric_mean(each):.4f} ({min(each):.3f})" for each in columns)
            print(f"  {len(done)} of {len(group)} {name} counts, geomean (worst):", *cells)


if __name__ == "__main__":
    main()
