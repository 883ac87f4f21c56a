"""Runs every built-in family once on this machine's device: `python -m gpu_runner.self_test`.

What it prints names no host, user or path of its own, so that it can be sent on.
"""

import argparse
import datetime as dt
import json
import platform
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.core.built_in_families import families_for
from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.instances import Instance
from tilewright.core.log import log_to_stderr
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.plans import Plan
from tilewright.core.status import Status
from tilewright.core.targets import Target, identify_target
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.devices import local_device
from tilewright.gpu_runner.runner import run_plan

OK, ABSENT, BROKEN = "ok", "absent", "broken"

_PACKAGES = ("tilewright", "numpy", "triton", "hip-python", "cuda-bindings")

# No size is a multiple of a tile, and each sum is long enough to be split.
_PROBLEMS = {
    "gemm": "gemm:fp16:rcr:72x200x1048",
    "gemm_preshuffle": "gemm_preshuffle:fp16:rcr:72x200x1048",
    "gemm_multi_d": "gemm_multi_d:fp16:rcr:72x200x1048",
    "grouped_gemm": "grouped_gemm:fp16:rcr:24+72x200x1048",
    "conv_bwd_weight": "conv_bwd_weight:fp16:batch=4:in=8:out=24:input=18x18:filter=3x3",
    "fft": Fft.of((1000,), batch=8).key,
}


class Diagnostic(NamedTuple):
    check: str
    status: str
    detail: str


def software_versions(*more_packages: str) -> Iterator[Diagnostic]:
    yield Diagnostic("python", OK, f"{platform.python_version()} on {platform.platform()}")
    for package in (*_PACKAGES, *more_packages):
        try:
            yield Diagnostic(package, OK, metadata.version(package))
        except metadata.PackageNotFoundError:
            yield Diagnostic(package, ABSENT, "not installed")


def describe_device(device: DeviceInfo) -> str:
    target = identify_target(device.arch, device.cu_count)
    return f"{device.name} is target {target}; {device.driver}; {device.compiler}"


def self_test() -> Iterator[Diagnostic]:
    yield from software_versions()
    try:
        device, passed_over = local_device()
    except TilewrightError as error:
        yield Diagnostic("device", BROKEN, str(error))
        return
    for reason in passed_over:
        yield Diagnostic("gpu", BROKEN, reason)
    yield Diagnostic("device", OK, describe_device(device))
    yield from _test_families(identify_target(device.arch, device.cu_count))


def _test_families(target: Target) -> Iterator[Diagnostic]:
    instances = tuple(_test_instance(family, target) for family in families_for(target))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "results.jsonl")
        output.touch()
        try:
            run_plan(Plan(dt.date.today(), target, instances), output)
        except TilewrightError as error:
            yield Diagnostic("runner", BROKEN, str(error))
        rows = {row["family"]: row for row in map(json.loads, output.read_text().splitlines())}
    for instance in instances:
        yield _diagnose(instance, rows.get(instance.family))


def _test_instance(family: Family, target: Target) -> Instance:
    """With a split where the family has one, since that runs its reduction too."""
    problem = parse_problem(_PROBLEMS[family.op])
    config = min(family.configs(problem, target), key=lambda one: abs(one.split_k - 2))
    return Instance(problem, family.name, config)


def _diagnose(instance: Instance, row: dict[str, Any] | None) -> Diagnostic:
    what = f"{instance.problem.key} {instance.config.key}"
    if row is None:
        return Diagnostic(instance.family, BROKEN, f"not reached; {what}")
    if row["status"] != Status.OK:
        return Diagnostic(instance.family, BROKEN, f"{row['status']}: {row['error']}; {what}")
    outcome = f"{row['time_us']:.1f} us, relative error {row['rel_error']:.1e}"
    return Diagnostic(instance.family, OK, f"{outcome}; {row['version']}; {what}")


def main() -> int:
    log_to_stderr()
    argparse.ArgumentParser("python -m gpu_runner.self_test", description=__doc__).parse_args()
    findings = list(self_test())
    width = max(len(finding.check) for finding in findings)
    for check, status, detail in findings:
        print(f"{check:{width}}  {status:6}  {detail}")
    return int(any(finding.status == BROKEN for finding in findings))


if __name__ == "__main__":
    raise SystemExit(main())
