"""Lists the Triton builds that a set of instances needs, so that they can be compiled ahead."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.families import is_vendor
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.backends.base import GPU_CANARY
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels import triton_launches
from tilewright.gpu_runner.kernels.launches import BuildSpec
from tilewright.gpu_runner.references import reference_for


@cache
def _timing_builds(arch: str) -> tuple[BuildSpec, BuildSpec]:
    """Return the builds of the delay kernel and the canary, which every problem needs."""
    from tilewright.gpu_runner.kernels.triton.delay import delay

    return delay(1, arch).build, triton_launches(GPU_CANARY.instance, arch).launches[0].build


def builds_for(instances: Iterable[Instance], arch: str = "") -> list[BuildSpec]:
    """Return every build that a GPU needs to check and time `instances`."""
    if not find_spec("triton"):
        raise TilewrightError("Compiling for a GPU needs Triton. Install it: pip install triton.")
    from tilewright.gpu_runner.checks.device import check_builds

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
            # A build names dtypes, not encodings: the compiler picks those for each architecture.
            builds += check_builds(reference_for(problem, arch=""))
    return list(dict.fromkeys(builds))
