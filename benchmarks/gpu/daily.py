"""Times a recorded day's instances with empty build caches, and again with full ones.

python -m benchmarks.gpu.daily examples/h100-daily.jsonl.gz
"""

import argparse
import gzip
import json
import os
import random
import tempfile
from pathlib import Path

from benchmarks.gpu.peers import IndependentTimers, is_plain_gemm
from benchmarks.gpu.runs import describe_rates, local_target, run, timing_gaps
from tilewright.core.instances import Instance
from tilewright.core.targets import usable_cores

_DO_BENCH_INSTANCES = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("day", type=Path, help="the runner's output for a daily tier, gzipped")
    parser.add_argument("--keep", type=Path, help="where to keep the second run's results")
    arguments, target = parser.parse_args(), local_target()
    with gzip.open(arguments.day) as lines:
        instances = [Instance.from_json(json.loads(line)) for line in lines]
    with tempfile.TemporaryDirectory() as folder:
        # cuFFT and rocFFT compile kernels too, and keep them in these places.
        for name in ("TILEWRIGHT_CACHE", "CUDA_CACHE_PATH", "ROCFFT_RTC_CACHE_PATH"):
            os.environ[name] = str(Path(folder, name))
        cold = run(target, instances)
        print(f"From empty caches, on {usable_cores()} cores: {cold}")
        warm = run(target, instances, arguments.keep)
        print(f"With the kernels compiled: {warm}")
        print(f"Gap between the two timings: {timing_gaps(cold.times_us, warm.times_us)}")

        gemms = list(filter(is_plain_gemm, warm.times_us))
        runner_rate = len(gemms) / run(target, gemms).seconds
        peer_rate = IndependentTimers(target).do_bench_rate(
            random.Random(0).sample(gemms, _DO_BENCH_INSTANCES)
        )
        print(f"Its GEMMs a second: {describe_rates(runner_rate, peer_rate)}")


if __name__ == "__main__":
    main()
