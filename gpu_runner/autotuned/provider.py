"""The provider of a family whose instances are calls of a Python function on torch tensors."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.gpu_runner.autotuned.function import FunctionLoader
from tilewright.gpu_runner.autotuned.inspector import Inspector
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.family_provider import DeviceTask, FamilyProvider
from tilewright.gpu_runner.kernels.compiler import compiler_version
from tilewright.gpu_runner.processes.child import ChildDied
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.timing import TimingUpdate


class TorchProvider(FamilyProvider):
    """Builds and times a `TorchFunction`. Only child processes call it, or use a GPU."""

    backends = ("hip", "cuda")

    @abstractmethod
    def loader(self, problem: Problem) -> FunctionLoader:
        """Return what gives a child process the function for `problem`."""

    @cached_property
    def inspector(self) -> Inspector:
        return Inspector()

    @cached_property
    def _builds(self) -> dict[tuple[str, Hashable, Config], Sequence[BuildJob]]:
        return {}

    def specialisation(self, problem: Problem) -> Hashable:
        """Return a value that is equal for problems on which each config has the same builds."""
        return problem

    def version(self, backend: str) -> str:
        return f"{compiler_version()}+{self.fingerprint}"

    def prepare(self, instances: Sequence[Instance], target: Target) -> None:
        """List the builds, for which the inspector makes the inputs on the GPU."""
        unlisted: dict[Problem, dict[Config, Any]] = defaultdict(dict)
        for instance in instances:
            key = target.arch, self.specialisation(instance.problem), instance.config
            if key not in self._builds:
                self._builds[key] = ()
                unlisted[instance.problem][instance.config] = key
        for problem, keys in unlisted.items():
            request = self.loader(problem), problem, [*keys], target.arch
            with suppress(ChildDied):  # the launch then compiles, and any fault is stored
                found = self.inspector.call(_list_builds, *request)
                self._builds.update(zip(keys.values(), found, strict=True))

    def jobs(self, instances: Sequence[Instance], target: Target) -> list[BuildJob]:
        self.prepare(instances, target)
        keys = ((target.arch, self.specialisation(i.problem), i.config) for i in instances)
        return list(dict.fromkeys(job for key in keys for job in self._builds[key]))

    def device_task(self, instances: Sequence[Instance]) -> DeviceTask:
        return partial(_time_function, self.loader(instances[0].problem))

    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        return self.device_task(instances)(backend, instances)


def _list_builds(*request: Any) -> Sequence[Sequence[BuildJob]]:
    from tilewright.gpu_runner.autotuned.dry_runs import list_builds  # only children load torch

    return list_builds(*request)


def _time_function(
    load: FunctionLoader, backend: Backend, instances: Sequence[Instance]
) -> Iterator[TimingUpdate]:
    from tilewright.gpu_runner.autotuned.harness import time_function

    return time_function(load, instances, backend.monitor)
