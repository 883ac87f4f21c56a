"""The kernels and their compilers.

Each op's is the file of its name in `triton/` and `llvm/`. One named `<op>_<arch>` takes its place
on that architecture.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from tilewright.core.errors import TilewrightError
from tilewright.core.families import FAMILIES
from tilewright.core.families.base import is_vendor
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.launches import Build, Recipe
from tilewright.gpu_runner.kernels.sources import has_source, source_hash


@cache
def _module(language: str, op: str, arch: str) -> str:
    own = f"{language}.{op}_{arch}"
    return own if has_source(own) else f"{language}.{op}"


def family_versions(backend: str, language: str, compiler: str, arch: str = "") -> dict[str, str]:
    """The version of each family of ours that a back end runs: its compiler and its source."""
    return {
        family.name: f"{compiler}+{source_hash(_module(language, family.op, arch))}"
        for family in FAMILIES.values()
        if backend in family.backends and not is_vendor(family.name)
    }


def row_major(instance: Instance) -> tuple[Problem, Config]:
    """What a kernel is given: each of ours writes C row-major.

    `tile_m` always cuts the m that the problem states, so the tile turns with the problem.
    """
    problem = instance.problem.with_row_major_c()
    return problem, instance.config if problem is instance.problem else instance.config.transposed()


def triton_recipe(instance: Instance, arch: str = "") -> Recipe:
    module = import_module(f"{__name__}.{_module('triton', instance.problem.op, arch)}")
    recipe: Recipe = module.recipe(*row_major(instance))
    return recipe


@cache
def _timing_builds(arch: str) -> tuple[Build, Build]:
    """The stopwatch's and the watch's, which every problem needs."""
    from tilewright.gpu_runner.backends.reference_instance import ON_GPU
    from tilewright.gpu_runner.kernels.triton.support.delay import delay

    return delay(1).build, triton_recipe(ON_GPU.instance, arch).launches[0].build


def builds_for(instances: Iterable[Instance], arch: str = "") -> list[Build]:
    """Every build that a GPU needs in order to check and time `instances`."""
    if not find_spec("triton"):
        raise TilewrightError("Compiling for a GPU needs Triton. Install it: pip install triton.")
    from tilewright.gpu_runner.checks.device import check_builds
    from tilewright.gpu_runner.references import reference_for

    builds = list(_timing_builds(arch))
    problems: dict[Problem, None] = {}
    for instance in instances:
        family = FAMILIES.get(instance.family)
        if not family or family.objection(instance.problem, instance.config):
            continue
        problems[instance.problem] = None
        if not is_vendor(family.name) and "cpu" not in family.backends:
            builds += [launch.build for launch in triton_recipe(instance, arch).launches]
    for problem in problems:
        with suppress(CannotRun):
            # A build names dtypes, and the compiler finds each architecture's encoding of them.
            builds += check_builds(reference_for(problem, arch=""))
    return list(dict.fromkeys(builds))
