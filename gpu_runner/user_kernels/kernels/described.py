"""A user's GPU kernel, whatever its language."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.families.own import OwnFamily
from tilewright.core.files import digest
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.kernels import builds_for
from tilewright.gpu_runner.kernels.compiler import Compilation, cached, is_cached
from tilewright.gpu_runner.kernels.launches import Build
from tilewright.gpu_runner.kernels.sources import source_hash
from tilewright.gpu_runner.supervision.builders import Job
from tilewright.gpu_runner.timing import Report, time_problem
from tilewright.gpu_runner.user_kernels.base import Own
from tilewright.gpu_runner.user_kernels.description.contract import Description
from tilewright.gpu_runner.user_kernels.description.reference import SampledReference
from tilewright.gpu_runner.user_kernels.description.steps import Call, Recording
from tilewright.gpu_runner.user_kernels.entries import Entry


class DescribedKernel(Own):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._file = entry.path("description")
        self._backend: Backend | None = None  # it keeps the code that it has loaded

    @abstractmethod
    def compiler(self, backend: str) -> str:
        """The name and release of what compiles it on this host."""

    @abstractmethod
    def _sources(self) -> list[object]:
        """What its code depends on besides the description, in an order that any host shares."""

    @abstractmethod
    def _launch(self, recording: Recording, instance: Instance, target: Target) -> None: ...

    @cached_property
    def description(self) -> Description:
        return Description(self._existing("description", self._file))

    def _existing(self, key: str, path: Path) -> Path:
        if not path.is_file():
            raise self.entry.fault(f"There is no file {path}", key)
        return path.resolve()

    @cached_property
    def family(self) -> OwnFamily:
        given = self.description
        return OwnFamily(
            name=self.entry.name,
            op=given.problems.op,
            backends=self.backends,
            axes=given.axes,
            supports=given.problems.has_variant,
            allows=given.allows,
            takes=given.takes,
            rehearse=self._rehearse,
        )

    @cached_property
    def fingerprint(self) -> str:
        return digest(sorted(self.description.script.sources.values()), self._sources())[:8]

    def version(self, backend: str) -> str:
        return f"{self.compiler(backend)}+{self.fingerprint}"

    def record(self, instance: Instance, target: Target) -> Recording:
        """Run the description's `launch`, with no device."""
        self._launch(recording := Recording(), instance, target)
        if not recording.calls:
            raise self.description.script.fault("launch", "It launches no kernel")
        return recording

    def build_key(self, call: Call, target: Target) -> str:
        compiler = self.compiler(str(target.backend)), source_hash("compiler")
        return digest(self.fingerprint, call.key, target.arch, compiler)

    def _rehearse(self, instance: Instance, target: Target) -> None:
        self.record(instance, target)
        SampledReference(self.description, instance.problem, target.arch).expected()

    def jobs(self, instances: Sequence[Instance], target: Target) -> list[Job]:
        specs, jobs = builds_for([], target.arch), list[Job]()
        for instance in instances:
            with suppress(TilewrightError):  # it is met again, and stored, when this is timed
                if not self.family.refusal(instance.problem, instance.config, target):
                    jobs += self.builds(instance, target)
                    specs += self.check_builds(instance.problem, target)
        return list(dict.fromkeys([*(Compilation(spec, target.arch) for spec in specs), *jobs]))

    def builds(self, instance: Instance, target: Target) -> dict["OwnCompilation", Call]:
        job = partial(
            OwnCompilation, target=target, kind=type(self), entry=self.entry, instance=instance
        )
        calls = self.record(instance, target).calls
        return {job(self.build_key(call, target)): call for call in calls}

    def check_builds(self, problem: Problem, target: Target) -> list[Build]:
        from tilewright.gpu_runner.kernels.triton.support.samples import sampling

        return [sampling(SampledReference(self.description, problem, target.arch).out, 1).build]

    def time_problem(self, backend: Backend, instances: Sequence[Instance]) -> Iterator[Report]:
        from tilewright.gpu_runner.user_kernels.kernels.backend import OwnBackend

        if self._backend is None:
            self._backend = OwnBackend(self, backend)
        return time_problem(self._backend, instances)


@dataclass(frozen=True)
class OwnCompilation:
    """A job for the pool of compilers. Another process finds the kernel by launching it again."""

    key: str
    target: Target
    kind: type[DescribedKernel] = field(compare=False)
    entry: Entry = field(compare=False)
    instance: Instance = field(compare=False)

    def is_built(self) -> bool:
        return is_cached(self.key, self.target.arch)

    def run(self) -> None:
        kernel = self.kind(self.entry)
        with suppress(TilewrightError):  # the file has been edited since, and this is not wanted
            for call in kernel.record(self.instance, self.target).calls:
                if kernel.build_key(call, self.target) == self.key:
                    cached(self.key, self.target.arch, call.compile)
