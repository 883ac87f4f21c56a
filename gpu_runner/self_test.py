"""Runs every built-in family once on this machine's device: `python -m gpu_runner.self_test`.

It ends by writing one file for a bug report, which `tilewright import` reads. The file holds the
results and the software's versions, and no host name or home folder.
"""

import argparse
import datetime as dt
import json
import os
import platform
import re
import socket
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tilewright import __version__
from tilewright.core.built_in_families import families_for
from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.files import atomic_write_text
from tilewright.core.instances import Instance
from tilewright.core.log import log_to_stderr
from tilewright.core.ops import parse_problem
from tilewright.core.ops.fft import Fft
from tilewright.core.plans import Plan
from tilewright.core.solutions import FIRST_CHOICE, SOLUTION_FAMILIES
from tilewright.core.status import Status
from tilewright.core.targets import Target, target_of_device
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.devices import local_device
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.journal import Row, journal_row
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.timing import Outcome
from tilewright.gpu_runner.vendors.base import NOT_INSTALLED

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
    target = target_of_device(device.name, device.arch, device.cu_count)
    return f"{device.name} is target {target}; {device.driver}; {device.compiler}"


def self_test(output: Path | None = None) -> Iterator[Diagnostic]:
    """Yield the software versions, the device, each family's result, and the report's path."""
    setup = list(software_versions())
    try:
        device, gpu_errors = local_device()
    except TilewrightError as error:
        yield from (*setup, Diagnostic("device", BROKEN, str(error)))
        return
    setup += [Diagnostic("gpu", BROKEN, reason) for reason in gpu_errors]
    setup.append(Diagnostic("device", OK, describe_device(device)))
    target = target_of_device(device.name, device.arch, device.cu_count)
    instances = tuple(_test_instance(family, target) for family in families_for(target))
    # Older releases of hip-python have no hipBLASLt, and nothing else needs it.
    library = SOLUTION_FAMILIES.get(device.backend, "")
    if device.versions.get(library, NOT_INSTALLED) != NOT_INSTALLED:
        instances += (Instance(parse_problem(_PROBLEMS["gemm"]), library, FIRST_CHOICE),)
    rows, runner_error = _run(Plan(dt.date.today(), target, instances), device)
    setup += [Diagnostic("runner", BROKEN, runner_error)] if runner_error else []
    yield from setup
    yield from map(_diagnose, instances, rows)
    yield _write_report(output or Path(f"tilewright-self-test-{target.name}.jsonl"), rows, setup)


def _run(plan: Plan, device: DeviceInfo) -> tuple[list[Row], str | None]:
    """Return a row for each instance, even if it was not reached, and why the run stopped."""
    runner_error = None
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "results.jsonl")
        output.touch()
        try:
            run_plan(plan, output, families=FamilyRegistry(None))
        except TilewrightError as error:
            runner_error = str(error)
        rows = {row["family"]: row for row in map(json.loads, output.read_text().splitlines())}
    not_reached = Outcome.failure(Status.SKIPPED, "not reached")
    return [
        rows.get(instance.family) or journal_row(plan, device, instance, not_reached)
        for instance in plan.instances
    ], runner_error


def _write_report(path: Path, rows: Sequence[Row], setup: Sequence[Diagnostic]) -> Diagnostic:
    """Write the rows as a journal, with the software and any errors of the host in `notes`."""

    def anonymous(text: str) -> str:
        text = re.sub(rf"{re.escape(os.path.expanduser('~'))}(?=/)", "~", text)  # noqa: PTH111
        return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "HOST", text)

    notes = anonymous("\n".join(f"{check}: {detail}" for check, _, detail in setup))
    reported = (
        row | {"host": None, "notes": notes, "error": row["error"] and anonymous(row["error"])}
        for row in rows
    )
    try:
        atomic_write_text(path, "".join(json.dumps(row) + "\n" for row in reported))
    except (OSError, TilewrightError) as error:
        return Diagnostic("report", BROKEN, f"Cannot write {path}: {error}. Name another with -o.")
    return Diagnostic("report", OK, f"{path}: send us this file; `tilewright import` reads it")


def _test_instance(family: Family, target: Target) -> Instance:
    """Return an instance with split-K if the family has it, so that its reduction runs too."""
    problem = parse_problem(_PROBLEMS[family.op])
    config = min(family.configs(problem, target), key=lambda config: abs(config.split_k - 2))
    return Instance(problem, family.name, config)


def _diagnose(instance: Instance, row: Row) -> Diagnostic:
    label = f"{instance.problem.key} {instance.config.key}"
    if row["status"] != Status.OK:
        return Diagnostic(instance.family, BROKEN, f"{row['status']}: {row['error']}; {label}")
    outcome = f"{row['time_us']:.1f} us, relative error {row['rel_error']:.1e}"
    return Diagnostic(instance.family, OK, f"{outcome}; {row['version']}; {label}")


def main() -> int:
    log_to_stderr()
    parser = argparse.ArgumentParser("python -m gpu_runner.self_test", description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, help="default: tilewright-self-test-TARGET.jsonl"
    )
    diagnostics = list(self_test(parser.parse_args().output))
    width = max(len(diagnostic.check) for diagnostic in diagnostics)
    for check, status, detail in diagnostics:
        print(f"{check:{width}}  {status:6}  {detail}")
    return int(any(diagnostic.status == BROKEN for diagnostic in diagnostics))


if __name__ == "__main__":
    raise SystemExit(main())
