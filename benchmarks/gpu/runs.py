"""Runs the runner's command as a user would, and reads its results."""

import datetime as dt
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.core.instances import Instance
from tilewright.core.plans import Plan
from tilewright.core.targets import Target, target_of_device
from tilewright.gpu_runner.devices import local_device


class Run(NamedTuple):
    seconds: float  # of the whole command
    rows: dict[Instance, dict[str, Any]]

    @property
    def times_us(self) -> dict[Instance, float]:
        return {key: row["time_us"] for key, row in self.rows.items() if row["status"] == "ok"}

    def __str__(self) -> str:
        statuses = dict(Counter(row["status"] for row in self.rows.values()))
        disturbed = sum(bool(row["disturbed"]) for row in self.rows.values())
        return f"{len(self.rows):,} in {self.seconds:.1f} s: {statuses}, {disturbed} disturbed"


def local_target() -> Target:
    device, _ = local_device()
    print(f"{device.name}, {device.driver}, {device.compiler}")
    return target_of_device(device.name, device.arch, device.cu_count)


def run(
    target: Target,
    instances: Iterable[Instance],
    keep: Path | None = None,
    notes: Mapping[str, str] | None = None,
) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        plan, output = Path(folder, "plan.json"), keep or Path(folder, "results.jsonl")
        Plan(dt.date.today(), target, tuple(instances), notes or {}).write(plan)
        output.unlink(missing_ok=True)
        began = time.perf_counter()
        command = [sys.executable, "-m", "gpu_runner", str(plan), "-o", str(output)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        rows = map(json.loads, output.read_text().splitlines())
        return Run(seconds, {Instance.from_json(row): row for row in rows})


def describe_rates(runner: float, do_bench: float) -> str:
    return f"{runner:.0f}, do_bench {do_bench:.1f}: {runner / do_bench:.0f}x"


def describe_spread(shares: Sequence[float]) -> str:
    p95 = statistics.quantiles(shares, n=20)[-1]
    return f"{statistics.median(shares):.2%} median, {p95:.2%} p95, of {len(shares):,}"


def timing_gaps(first_us: Mapping[Instance, float], second_us: Mapping[Instance, float]) -> str:
    return describe_spread(
        [abs(us / first_us[i] - 1) for i, us in second_us.items() if i in first_us]
    )
