"""A user's GPU kernel, whatever its language."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.families import UserFamily
from tilewright.core.files import stable_hash
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.family_provider import FamilyProvider
from tilewright.gpu_runner.kernels import builds_for
from tilewright.gpu_runner.kernels.compiler import (
    CodeObject,
    Compilation,
    cached_code_object,
    compiler_version,
    is_cached,
)
from tilewright.gpu_runner.kernels.launches import BuildSpec
from tilewright.gpu_runner.kernels.sources import source_hash
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import TimingUpdate, time_problem
from tilewright.gpu_runner.user_kernels.kernel_description import KernelDescription
from tilewright.gpu_runner.user_kernels.recording import KernelCall, LaunchRecording
from tilewright.gpu_runner.user_kernels.reference import SampledReference
from tilewright.gpu_runner.user_kernels.runtime_compiler import open_compiler
from tilewright.gpu_runner.user_kernels.source_launches import SourceModule, read_with_headers


class KernelProvider(FamilyProvider):
    def __init__(self, entry: FamilySettings) -> None:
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
    def _launch(self, recording: LaunchRecording, instance: Instance, target: Target) -> None: ...

    @cached_property
    def description(self) -> KernelDescription:
        return KernelDescription(self._existing("description", self._file))

    def _existing(self, key: str, path: Path) -> Path:
        if not path.is_file():
            raise self.entry.error(f"There is no file {path}", key)
        return path.resolve()

    @cached_property
    def family(self) -> UserFamily:
        given = self.description
        return UserFamily(
            name=self.entry.name,
            op=given.problems.op,
            backends=self.backends,
            axes=given.axes,
            supports_variant=given.problems.has_variant,
            is_legal_config=given.allows,
            supports_problem=given.takes,
            dry_run=self._rehearse,
        )

    @cached_property
    def fingerprint(self) -> str:
        return stable_hash(sorted(self.description.script.sources.values()), self._sources())[:8]

    def version(self, backend: str) -> str:
        return f"{self.compiler(backend)}+{self.fingerprint}"

    def record(self, instance: Instance, target: Target) -> LaunchRecording:
        """Run the description's `launch`, with no device."""
        self._launch(recording := LaunchRecording(), instance, target)
        if not recording.calls:
            raise self.description.script.error("launch", "It launches no kernel")
        return recording

    def build_key(self, call: KernelCall, target: Target) -> str:
        compiler = self.compiler(str(target.backend)), source_hash("compiler")
        return stable_hash(self.fingerprint, call.key, target.arch, compiler)

    def _rehearse(self, instance: Instance, target: Target) -> None:
        self.record(instance, target)
        SampledReference(self.description, instance.problem, target.arch).expected()

    def jobs(self, instances: Sequence[Instance], target: Target) -> list[BuildJob]:
        specs, jobs = builds_for([], target.arch), list[BuildJob]()
        for instance in instances:
            with suppress(TilewrightError):  # it is met again, and stored, when this is timed
                if not self.family.rejection_reason(instance.problem, instance.config, target):
                    jobs += self.builds(instance, target)
                    specs += self.check_builds(instance.problem, target)
        return list(dict.fromkeys([*(Compilation(spec, target.arch) for spec in specs), *jobs]))

    def builds(self, instance: Instance, target: Target) -> dict["UserKernelBuild", KernelCall]:
        job = partial(
            UserKernelBuild, target=target, kind=type(self), entry=self.entry, instance=instance
        )
        calls = self.record(instance, target).calls
        return {job(self.build_key(call, target)): call for call in calls}

    def check_builds(self, problem: Problem, target: Target) -> list[BuildSpec]:
        from tilewright.gpu_runner.kernels.triton.check_products import sample_output_launch

        return [
            sample_output_launch(
                SampledReference(self.description, problem, target.arch).out, 1
            ).build
        ]

    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        from tilewright.gpu_runner.user_kernels.backend import UserKernelBackend

        if self._backend is None:
            self._backend = UserKernelBackend(self, backend)
        return time_problem(self._backend, instances)


@dataclass(frozen=True)
class UserKernelBuild:
    """A job for the pool of compilers. Another process finds the kernel by launching it again."""

    key: str
    target: Target
    kind: type[KernelProvider] = field(compare=False)
    entry: FamilySettings = field(compare=False)
    instance: Instance = field(compare=False)

    def is_built(self) -> bool:
        return is_cached(self.key, self.target.arch)

    def run(self) -> None:
        kernel = self.kind(self.entry)
        with suppress(TilewrightError):  # the file has been edited since, and this is not wanted
            for call in kernel.record(self.instance, self.target).calls:
                if kernel.build_key(call, self.target) == self.key:
                    cached_code_object(self.key, self.target.arch, call.compile)


# MERGED: The two kinds of GPU kernel that `[families.NAME]` may declare.

_BACKENDS_BY_SUFFIX = {".hip": ("hip",), ".cu": ("cuda",)}


class TritonProvider(KernelProvider):
    backends = ("hip", "cuda")

    def __init__(self, entry: FamilySettings) -> None:
        entry.allow_only("description")
        super().__init__(entry)

    def compiler(self, backend: str) -> str:
        return compiler_version()

    def _sources(self) -> list[object]:
        if not find_spec("triton"):
            raise self.entry.error("It needs Triton on this machine: pip install triton")
        from tilewright.gpu_runner.user_kernels.triton_launches import kernel_files

        script = self.description.script
        files = kernel_files(script.names.values()) - script.sources.keys()
        return [*sorted(file.read_bytes() for file in files)]

    def _launch(self, recording: LaunchRecording, instance: Instance, target: Target) -> None:
        from tilewright.gpu_runner.user_kernels.triton_launches import recording_launches

        with recording_launches(recording, target.arch):
            self.description.launch(recording, instance, target)


class SourceProvider(KernelProvider):
    def __init__(self, entry: FamilySettings) -> None:
        entry.allow_only("description", "source", "include", "flags")
        super().__init__(entry)
        self._source, self._flags = entry.path("source"), entry.strings("flags", [])
        folder = entry.settings.parent
        self._include = [folder / Path(each).expanduser() for each in entry.strings("include", [])]
        self.backends = _BACKENDS_BY_SUFFIX.get(self._source.suffix, ("hip", "cuda"))
        if any(flag.startswith(("-I", "--include-path")) for flag in self._flags):
            cause = "List folders of headers under include, so that their edits count"
            raise entry.error(cause, "flags")

    def compiler(self, backend: str) -> str:
        try:
            return open_compiler(backend).version
        except TilewrightError as error:
            raise self.entry.error(error) from error

    @cached_property
    def _files(self) -> dict[Path, bytes]:
        """The source comes first."""
        return read_with_headers(self._existing("source", self._source), self._include)

    def _sources(self) -> list[object]:
        return [self._flags, *self._files.values()]

    def _launch(self, recording: LaunchRecording, instance: Instance, target: Target) -> None:
        path, text = next(iter(self._files.items()))

        def build(kernel: str, macros: list[str]) -> CodeObject:
            flags = [*macros, *(f"-I{folder}" for folder in self._include), *self._flags]
            return open_compiler(str(target.backend)).compile(
                path, text, kernel, flags, target.arch
            )

        axes = instance.config.axes
        fixed = {axis.name: axes[axis.name] for axis in self.family.axes if axis.build_time}
        self.description.launch(
            recording, instance, target, source=SourceModule(recording, fixed, build)
        )
