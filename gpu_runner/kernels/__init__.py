"""The built-in kernels and their compilers.

An op's kernel is the module of its name in `triton/` (GPU) or `llvm/` (CPU), so that each has a
version of its own. A module named `<op>_<arch>` replaces it on that architecture.
"""

from functools import cache
from importlib import import_module

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernels.launches import LaunchSequence
from tilewright.gpu_runner.kernels.sources import has_source, source_hash


@cache
def _kernel_module(language: str, op: str, arch: str) -> str:
    specialised = f"{language}.{op}_{arch}"
    return specialised if has_source(specialised) else f"{language}.{op}"


def family_versions(backend: str, language: str, compiler: str, arch: str = "") -> dict[str, str]:
    """Return the version of each built-in kernel family of a back end: compiler + source hash."""
    return {
        family.name: f"{compiler}+{source_hash(_kernel_module(language, family.op, arch))}"
        for family in BUILT_IN_FAMILIES.values()
        if backend in family.backends and not is_vendor(family.name)
    }


def row_major(instance: Instance) -> tuple[Problem, Config]:
    """Return the instance's problem and config, transposed if need be so that C is row-major.

    Every built-in kernel writes C row-major. `tile_m` always refers to the m that the problem
    states, so the tile is transposed with the problem.
    """
    problem = instance.problem.with_row_major_c()
    return problem, instance.config if problem is instance.problem else instance.config.transposed()


def triton_launches(instance: Instance, arch: str = "") -> LaunchSequence:
    module = import_module(f"{__name__}.{_kernel_module('triton', instance.problem.op, arch)}")
    sequence: LaunchSequence = module.launches_for(*row_major(instance))
    return sequence
