"""The kernels and their compilers.

Each op's is the file of its name in `triton/` and `llvm/`. One named `<op>_<arch>` takes its place
on that architecture.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.launches import BuildSpec, LaunchSequence
from tilewright.gpu_runner.kernels.sources import has_source, source_hash


@cache
def _kernel_module(language: str, op: str, arch: str) -> str:
    own = f"{language}.{op}_{arch}"
    return own if has_source(own) else f"{language}.{op}"


def family_versions(backend: str, language: str, compiler: str, arch: str = "") -> dict[str, str]:
    """The version of each family of ours that a back end runs: its compiler and its source."""
    return {
        family.name: f"{compiler}+{source_hash(_kernel_module(language, family.op, arch))}"
        for family in BUILT_IN_FAMILIES.values()
        if backend in family.backends and not is_vendor(family.name)
    }


def row_major(instance: Instance) -> tuple[Problem, Config]:
    """What a kernel is given: each of ours writes C row-major.

    `tile_m` always cuts the m that the problem states, so the tile turns with the problem.
    """
    problem = instance.problem.with_row_major_c()
    return problem, instance.config if problem is instance.problem else instance.config.transposed()


def triton_launches(instance: Instance, arch: str = "") -> LaunchSequence:
    module = import_module(f"{__name__}.{_kernel_module('triton', instance.problem.op, arch)}")
    recipe: LaunchSequence = module.recipe(*row_major(instance))
    return recipe


@cache
def _timing_builds(arch: str) -> tuple[BuildSpec, BuildSpec]:
    """The stopwatch's and the watch's, which every problem needs."""
    from tilewright.gpu_runner.backends.base import GPU_CANARY
    from tilewright.gpu_runner.kernels.triton.delay import delay

    return delay(1).build, triton_launches(GPU_CANARY.instance, arch).launches[0].build


def builds_for(instances: Iterable[Instance], arch: str = "") -> list[BuildSpec]:
    """Every build that a GPU needs in order to check and time `instances`."""
    if not find_spec("triton"):
        raise TilewrightError("Compiling for a GPU needs Triton. Install it: pip install triton.")
    from tilewright.gpu_runner.checks.device import check_builds
    from tilewright.gpu_runner.references import reference_for

    builds = list(_timing_builds(arch))
    problems: dict[Problem, None] = {}
    for instance in instances:
        family = BUILT_IN_FAMILIES.get(instance.family)
        if not family or family.why_unsupported(instance.problem, instance.config):
            continue
        problems[instance.problem] = None
        if not is_vendor(family.name) and "cpu" not in family.backends:
            builds += [launch.build for launch in triton_launches(instance, arch).launches]
    for problem in problems:
        with suppress(CannotRun):
            # A build names dtypes, and the compiler finds each architecture's encoding of them.
            builds += check_builds(reference_for(problem, arch=""))
    return list(dict.fromkeys(builds))
