"""The kernels: their source (`triton/`, `llvm/`), how each is launched, and their compiler."""

from collections.abc import Iterable

from gpu_runner.kernels import gemm, support
from gpu_runner.kernels.launches import Build
from gpu_runner.reference import row_major_gemm, row_major_instance
from workloads.families.gemm import TRITON_SPLITK
from workloads.instances import Instance


def builds_for(instances: Iterable[Instance]) -> list[Build]:
    """Every build that a GPU needs in order to check and time `instances`."""
    launches = [support.spin(1)]
    for instance in instances:
        if not TRITON_SPLITK.supports(instance.problem.variant):
            continue
        problem = row_major_gemm(instance.problem)
        launches += [gemm.reference(problem), support.compare(problem.dtype, 1)]
        ours = instance.family == TRITON_SPLITK.name
        if ours and not TRITON_SPLITK.objection(instance.problem, instance.config):
            launches += gemm.launches(*row_major_instance(instance))
    return list(dict.fromkeys(launch.build for launch in launches))
