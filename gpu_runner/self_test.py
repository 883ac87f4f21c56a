"""Runs every built-in family once on this machine's device: `python -m gpu_runner.self_test`.

The output contains no host name, user name or path, so it can be attached to a bug report.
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

from tilewright import __version__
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

_PACKAGES = ("numpy", "triton", "hip-python", "cuda-bindings")

# No size is a multiple of a tile, and each K is long enough to be split.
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
    yield Diagnostic("tilewright", OK, __version__)
    for package in (*_PACKAGES, *more_packages):
        try:
            yield Diagnostic(package, OK, metadata.version(package))
        except metadata.PackageNotFoundError:
            yield Diagnostic(package, ABSENT, "not installed")


def describe_device(device: DeviceInfo) -> str:
    target = identify_target(device.arch, device.cu_count)
    return f"{device.name} is target {target}; {device.driver}; {device.compiler}"


def self_test() -> Iterator[Diagnostic]:
    """Yield the software versions, the device, and the result of one instance of each family."""
    yield from software_versions()
    try:
        device, gpu_errors = local_device()
    except TilewrightError as error:
        yield Diagnostic("device", BROKEN, str(error))
        return
    for reason in gpu_errors:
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
    """Return an instance with split-K if the family has it, so that its reduction runs too."""
    problem = parse_problem(_PROBLEMS[family.op])
    config = min(family.configs(problem, target), key=lambda config: abs(config.split_k - 2))
    return Instance(problem, family.name, config)


def _diagnose(instance: Instance, row: dict[str, Any] | None) -> Diagnostic:
    label = f"{instance.problem.key} {instance.config.key}"
    if row is None:
        return Diagnostic(instance.family, BROKEN, f"not reached; {label}")
    if row["status"] != Status.OK:
        return Diagnostic(instance.family, BROKEN, f"{row['status']}: {row['error']}; {label}")
    outcome = f"{row['time_us']:.1f} us, relative error {row['rel_error']:.1e}"
    return Diagnostic(instance.family, OK, f"{outcome}; {row['version']}; {label}")


def main() -> int:
    log_to_stderr()
    argparse.ArgumentParser("python -m gpu_runner.self_test", description=__doc__).parse_args()
    diagnostics = list(self_test())
    width = max(len(diagnostic.check) for diagnostic in diagnostics)
    for check, status, detail in diagnostics:
        print(f"{check:{width}}  {status:6}  {detail}")
    return int(any(diagnostic.status == BROKEN for diagnostic in diagnostics))


if __name__ == "__main__":
    raise SystemExit(main())
