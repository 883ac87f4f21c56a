"""Injects real faults on this machine's GPU: of ten instances, the third and the fifth fail.

    python -m benchmarks.faults

Each run should give eight timings, and two failures with their reasons.
"""

import datetime as dt
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from tilewright.core.instances import Config, Instance
from tilewright.core.ops.gemm import Gemm
from tilewright.core.plans import Plan
from tilewright.core.targets import target_of_device
from tilewright.gpu_runner.devices import local_device
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.timeouts import Timeouts

ILLEGAL_ACCESS, HANG, OUT_OF_MEMORY, TRAP = 100, 101, 102, 103
RUNS = {
    "an illegal memory access, and a hang": (ILLEGAL_ACCESS, HANG),
    "running out of memory, and a trap": (OUT_OF_MEMORY, TRAP),
}
SETTINGS = '[families.faulty]\nkind = "source"\ndescription = "faulty.py"\nsource = "faulty.cpp"\n'
SOURCE = """
__global__ void gemm(const float* x, const float* w, float* out, int m, int n, int k) {
    int row = blockIdx.x, column = threadIdx.x;
    float sum = 0;
    for (int i = 0; i < k; i++) sum += x[row * k + i] * w[column * k + i];
#if CASE == 100
    out += 1LL << 40;
#elif CASE == 101
    // Half a minute: far past the timeout, but finite, in case a kill does not free the device.
    for (long long started = clock64(); clock64() - started < 50000000000LL;) {}
#elif CASE == 102
    // The driver reserves this for every thread that the device can hold.
    volatile char stack[500000];
    stack[column * k] = 0;
    sum += stack[row * k] * 0.0f;
#elif CASE == 103 && defined(__HIP__)
    __builtin_trap();
#elif CASE == 103
    __trap();
#endif
    out[row * n + column] = sum;
}
"""
DESCRIPTION = """
PROBLEMS = {"op": "gemm", "dtype": "fp32", "layout": "rcr"}
AXES = {"case": [*range(8), *range(100, 104)]}
TOLERANCE = 1e-4

def inputs(problem):
    return {"x": ("fp32", (problem.m, problem.k)), "w": ("fp32", (problem.n, problem.k))}

def output(problem):
    return "fp32", (problem.m, problem.n)

def reference(indices, x, w):
    return x[indices[0]] @ w[indices[1]].T

def launch(problem, config, source, x, w, out):
    source.gemm[(problem.m,), (problem.n,)](x, w, out, problem.m, problem.n, problem.k)
"""


def ten_instances(third: int, fifth: int) -> tuple[Instance, ...]:
    cases = (0, 1, third, 2, fifth, 3, 4, 5, 6, 7)
    problem = Gemm(256, 256, 256, "fp32")
    return tuple(Instance(problem, "faulty", Config.of({"case": case})) for case in cases)


def main() -> int:
    device, _ = local_device()
    if device.backend == "cpu":
        sys.exit("This needs a GPU.")
    target, all_passed = target_of_device(device.name, device.arch, device.cu_count), True
    with tempfile.TemporaryDirectory() as home:
        os.environ["TILEWRIGHT_HOME"] = home
        files = {"tilewright.toml": SETTINGS, "faulty.cpp": SOURCE, "faulty.py": DESCRIPTION}
        for name, text in files.items():
            Path(home, name).write_text(text)
        for title, faults in RUNS.items():
            output, started = Path(home, f"{faults[0]}.jsonl"), time.monotonic()
            plan = Plan(dt.date.today(), target, ten_instances(*faults))
            statuses = run_plan(plan, output, Timeouts(timeout_s=3))
            seconds = time.monotonic() - started
            print(f"{device.name}, {title}: {statuses['ok']} timings in {seconds:.0f} s")
            rows = map(json.loads, output.read_text().splitlines())
            failed = {row["config"]["case"]: row for row in rows if row["status"] != "ok"}
            for case, row in failed.items():
                print(f"  case {case}: {row['status']}: {row['error']}")
            all_passed &= statuses["ok"] == 8 and set(failed) == set(faults)
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
