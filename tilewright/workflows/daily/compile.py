"""Builds a tier's code objects with no device, and copies them where they can be inspected."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, format_header
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels import builds_for
from tilewright.gpu_runner.kernels.compiler import (
    CodeObject,
    Compilation,
    build_all,
    build_id,
    build_kernel,
    cached_code_object,
    compiler_version,
)
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.user_kernels.launcher import pack_arguments
from tilewright.gpu_runner.user_kernels.providers import KernelProvider
from tilewright.gpu_runner.user_kernels.recording import KernelCall
from tilewright.sampling.daily.candidate_pool import TimingHistory
from tilewright.sampling.daily.predictor import NullPredictor
from tilewright.sampling.daily.rounds import next_round
from tilewright.sampling.manifest import Round
from tilewright.workflows.daily.run import DailyRun

BUILDS_VERSION = 1
_EXTRAS = {
    "hip": ("rocm", ".hsaco", ("triton", "msgpack")),
    "cuda": ("cuda", ".cubin", ("triton",)),
}


class _Build(NamedTuple):
    job: BuildJob
    stem: str  # of its file
    entry: dict[str, Any]  # what the index says of it besides the facts of its code
    load: Callable[[], CodeObject]


def compile_tier(day: DailyRun, folder: Path) -> str:
    """Returns a summary. The sample is that of a first day, and nothing is stored in the home."""
    target = day.target
    if target.backend not in _EXTRAS:
        raise TilewrightError(f"{target.name} has no code objects. Give a GPU, as --target gfx942.")
    extra, suffix, modules = _EXTRAS[target.backend]
    if not all(map(find_spec, modules)):
        raise TilewrightError(
            f"Compiling needs Tilewright's {extra} extra: pip install '.[{extra}]'."
        )
    rounds: list[Round] = []
    for _ in day.spec.round_kinds:
        rounds.append(
            next_round(day.spec, day.search_space.spaces, rounds, TimingHistory(), NullPredictor())
        )
    instances = [instance for one in rounds for instance in one.instances]
    wanted = {each.job: each for each in _list_builds(day, instances)}
    folder.mkdir(parents=True, exist_ok=True)
    failures = build_all(list(wanted), target.arch)

    entries = [_save(each, failures.get(job), folder, suffix) for job, each in wanted.items()]
    index = folder / "builds.json"
    head = {
        **format_header("builds", BUILDS_VERSION),
        "arch": target.arch,
        "compiler": compiler_version(),
    }
    atomic_write_text(index, json.dumps({**head, "builds": entries}, indent=1) + "\n")
    built = [entry for entry in entries if "error" not in entry]
    matrix = sum(bool(entry["matrix_instructions"]) for entry in built)
    large = sum(entry["shared_bytes"] > target.shared_bytes for entry in built)
    summary = (
        f"{len(built):,} code objects for {target.arch}: {matrix:,} use matrix "
        f"instructions, {large:,} need too much shared memory. See {index}"
    )
    if failed := [entry for entry in entries if "error" in entry]:
        first = f"{failed[0]['function']}: {failed[0]['error'].rstrip('.')}"
        raise TilewrightError(f"{len(failed):,} builds failed, such as {first}.\n{summary}")
    return summary


def _list_builds(day: DailyRun, instances: Sequence[Instance]) -> Iterator[_Build]:
    target, specs = day.target, builds_for(instances, day.target.arch)
    for instance in instances:
        kernel = day.project.families.providers.get(instance.family)
        if isinstance(kernel, KernelProvider):
            specs += kernel.check_builds(instance.problem, target)
            yield from _user_kernel_builds(kernel, instance, target)
    for spec in specs:
        yield _Build(
            Compilation(spec, target.arch),
            f"{spec.function}_{build_id(spec, target.arch)}",
            asdict(spec) | {"constants": dict(spec.constants)},
            partial(build_kernel, spec, target.arch),
        )


def _user_kernel_builds(
    kernel: KernelProvider, instance: Instance, target: Target
) -> Iterator[_Build]:
    def load(key: str, call: KernelCall) -> CodeObject:
        binary = cached_code_object(key, target.arch, call.compile)
        pack_arguments(call, binary)  # raises unless the launch suits the kernel
        return binary

    about = {"family": instance.family, "compiler": kernel.compiler(str(target.backend))}
    for job, call in kernel.builds(instance, target).items():
        entry = {**about, "function": call.name, **call.facts}
        stem = f"{instance.family}_{job.key}"
        yield _Build(job, stem, entry, partial(load, job.key, call))


def _save(wanted: _Build, failure: str | None, folder: Path, suffix: str) -> dict[str, Any]:
    """Write a code object, and give its entry in the index."""
    if failure:
        return wanted.entry | {"error": failure}
    try:
        facts = asdict(wanted.load())
    except CannotRun as error:
        return wanted.entry | {"error": str(error)}
    (folder / (name := wanted.stem + suffix)).write_bytes(facts.pop("code"))
    return {"file": name, **wanted.entry, **facts}
