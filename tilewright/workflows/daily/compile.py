"""Compiles a run's kernels with no device, and writes the code objects out for inspection."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, format_header
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.autotuned.provider import TorchProvider
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.compiler import (
    CodeObject,
    Compilation,
    build_all,
    build_id,
    build_kernel,
    cached_code_object,
    code_object_of,
    compiler_version,
)
from tilewright.gpu_runner.kernels.triton_stages import Compiled
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.required_builds import builds_for
from tilewright.gpu_runner.user_kernels.launcher import pack_arguments
from tilewright.gpu_runner.user_kernels.providers import KernelProvider
from tilewright.gpu_runner.user_kernels.recording import KernelCall
from tilewright.sampling.daily.history import TimingHistory
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.daily.rounds import next_round
from tilewright.sampling.manifest import Round
from tilewright.workflows.daily.run import DailyRun

BUILDS_VERSION = 1
_BACKENDS = {  # the package's extra, the code objects' suffix, and the modules that are needed
    "hip": ("rocm", ".hsaco", ("triton", "msgpack")),
    "cuda": ("cuda", ".cubin", ("triton",)),
}


class _Build(NamedTuple):
    job: BuildJob
    stem: str  # of the code object's file name
    entry: dict[str, Any]  # its fields in builds.json, apart from those read from the code
    load: Callable[[], CodeObject]


def compile_tier(run: DailyRun, folder: Path) -> str:
    """Compile the run's sample into `folder`, and return a summary.

    The sample is drawn as if there were no history, and nothing is stored in the home.
    """
    target = run.target
    if target.backend not in _BACKENDS:
        raise TilewrightError(f"{target.name} has no code objects. Give a GPU, as --target gfx942.")
    extra, suffix, modules = _BACKENDS[target.backend]
    if not all(map(find_spec, modules)):
        raise TilewrightError(
            f"Compiling needs Tilewright's {extra} extra: pip install '.[{extra}]'."
        )
    spec, spaces = replace(run.spec, repeats=1), run.search_space.spaces
    rounds: list[Round] = []
    for _ in [] if spec.same_as else spec.round_kinds:
        rounds.append(next_round(spec, spaces, rounds, TimingHistory(), Predictor()))
    instances = [*run.search_space.instances, *(i for round_ in rounds for i in round_.instances)]
    builds = {build.job: build for build in _list_builds(run, instances)}
    folder.mkdir(parents=True, exist_ok=True)
    failures = build_all(list(builds), target.arch)

    entries = [_save(build, failures.get(job), folder, suffix) for job, build in builds.items()]
    index = folder / "builds.json"
    header = {
        **format_header("builds", BUILDS_VERSION),
        "arch": target.arch,
        "compiler": compiler_version(),
    }
    atomic_write_text(index, json.dumps({**header, "builds": entries}, indent=1) + "\n")
    built = [entry for entry in entries if "error" not in entry]
    use_matrix = sum(bool(entry["matrix_instructions"]) for entry in built)
    too_large = sum(entry["shared_bytes"] > target.shared_bytes for entry in built)
    summary = (
        f"{len(built):,} code objects for {target.arch}: {use_matrix:,} use matrix "
        f"instructions, {too_large:,} need too much shared memory. See {index}"
    )
    if failed := [entry for entry in entries if "error" in entry]:
        first = f"{failed[0]['function']}: {failed[0]['error'].rstrip('.')}"
        raise TilewrightError(f"{len(failed):,} builds failed, such as {first}.\n{summary}")
    return summary


def _list_builds(run: DailyRun, instances: Sequence[Instance]) -> Iterator[_Build]:
    target, specs = run.target, builds_for(instances, run.target.arch)
    for name, provider in run.project.families.providers.items():
        if isinstance(provider, TorchProvider):  # one dry run lists all of a problem's builds
            provider.prepare([each for each in instances if each.family == name], target)
    for instance in instances:
        kernel = run.project.families.providers.get(instance.family)
        if isinstance(kernel, KernelProvider):
            specs += kernel.check_builds(instance.problem, target)
            yield from _user_kernel_builds(kernel, instance, target)
        elif isinstance(kernel, TorchProvider):
            yield from _function_builds(kernel, instance, target)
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
        code_object = cached_code_object(key, target.arch, call.compile)
        pack_arguments(call, code_object)  # raises unless the launch suits the kernel
        return code_object

    family_facts = {"family": instance.family, "compiler": kernel.compiler(str(target.backend))}
    for job, call in kernel.builds(instance, target).items():
        entry = {**family_facts, "function": call.name, **call.facts}
        stem = f"{instance.family}_{job.key}"
        yield _Build(job, stem, entry, partial(load, job.key, call))


def _function_builds(
    provider: TorchProvider, instance: Instance, target: Target
) -> Iterator[_Build]:
    """Yield the builds of a module's or a server's kernels, which go into Triton's own cache."""

    def load(job: Any) -> CodeObject:
        if (kernel := job.compile()) is None:
            raise CannotRun("it can be compiled only at its launch")
        return code_object_of(Compiled.of(kernel), target.arch)

    jobs: Sequence[Any] = provider.jobs([instance], target)
    for job in jobs:
        entry = {"family": instance.family, "function": job.name, "config": instance.config.axes}
        yield _Build(job, f"{instance.family}_{job.key[:16]}", entry, partial(load, job))


def _save(build: _Build, failure: str | None, folder: Path, suffix: str) -> dict[str, Any]:
    """Write a code object, and return its entry in builds.json."""
    if failure:
        return build.entry | {"error": failure}
    try:
        facts = asdict(build.load())
    except CannotRun as error:
        return build.entry | {"error": str(error)}
    (folder / (name := build.stem + suffix)).write_bytes(facts.pop("code"))
    return {"file": name, **build.entry, **facts}
