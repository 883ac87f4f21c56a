"""Checks that rows are marked as disturbed when another process uses the GPU, and only then.

python -m benchmarks.gpu.busy
"""

import statistics
import subprocess
import sys

from benchmarks.gpu.runs import local_target, run
from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.instances import Instance
from tilewright.core.ops.gemm import Gemm

_GPU_LOAD = """
import torch
a = torch.randn(4096, 4096, dtype=torch.half, device="cuda")
print((a @ a).shape, flush=True)
while True:
    a @ a
"""


def main() -> None:
    target, family = local_target(), BUILT_IN_FAMILIES["triton_splitk"]
    problems = [Gemm(m, 4096, 4096) for m in (64, 512, 2048, 4096)]
    instances = [Instance(p, family.name, c) for p in problems for c in family.configs(p, target)]
    idle = run(target, instances[::8])
    print(f"Alone: {idle}")
    with subprocess.Popen(
        [sys.executable, "-c", _GPU_LOAD], stdout=subprocess.PIPE
    ) as other_process:
        try:
            assert other_process.stdout and other_process.stdout.readline(), (
                "the other process did not start"
            )
            busy = run(target, instances[::8])
        finally:
            other_process.kill()
    alone = idle.times_us
    slowdown = statistics.geometric_mean(us / alone[i] for i, us in busy.times_us.items())
    print(f"Beside another process: {busy}, {slowdown:.2f}x slower")


if __name__ == "__main__":
    main()
