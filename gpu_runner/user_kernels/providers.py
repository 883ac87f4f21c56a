"""The families of kind `triton` and `source`: users' GPU kernels with a description file."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.files import stable_hash
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.family_provider import FamilyProvider
from tilewright.gpu_runner.kernels.compiler import (
    CodeObject,
    Compilation,
    cached_code_object,
    compiler_version,
    is_cached,
)
from tilewright.gpu_runner.kernels.launches import BuildSpec
from tilewright.gpu_runner.kernels.sources import python_hash, source_hash
from tilewright.gpu_runner.problem_harness import time_problem
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.required_builds import builds_for
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import TimingUpdate
from tilewright.gpu_runner.user_kernels.description import KernelDescription
from tilewright.gpu_runner.user_kernels.recording import KernelCall, LaunchRecording
from tilewright.gpu_runner.user_kernels.reference import SampledReference
from tilewright.gpu_runner.user_kernels.runtime_compiler import open_compiler
from tilewright.gpu_runner.user_kernels.source_launches import (
    SourceModule,
    normalise_cpp,
    read_with_headers,
)

_BACKENDS_BY_SUFFIX = {".hip": ("hip",), ".cu": ("cuda",)}


class KernelProvider(FamilyProvider):
    """The part of a user's GPU kernel that does not depend on its language."""

    def __init__(self, settings: FamilySettings) -> None:
        super().__init__(settings)
        self._description_path = settings.path("description")
        self._backend: Backend | None = None  # reused, since it keeps the code that it has loaded

    @abstractmethod
    def compiler(self, backend: str) -> str:
        """Return the name and version of the kernel's compiler on this host."""

    @property
    @abstractmethod
    def _files(self) -> Mapping[Path, bytes]:
        """The contents of the kernel's source files, other than those of the description."""

    @abstractmethod
    def _launch(self, recording: LaunchRecording, instance: Instance, target: Target) -> None:
        """Call the description's `launch`, and add what it launches to `recording`."""

    @cached_property
    def description(self) -> KernelDescription:
        return KernelDescription(self._require_file("description", self._description_path))

    def _require_file(self, key: str, path: Path) -> Path:
        if not path.is_file():
            raise self.settings.error(f"There is no file {path}", key)
        return path.resolve()

    @cached_property
    def family(self) -> Family:
        description = self.description
        named, has_lists = description.problems.named, "list_configs" in description.script.names
        return Family(
            name=self.settings.name,
            op=description.problems.op,
            backends=self.backends,
            axes=description.axes,
            supports_variant=description.problems.has_variant,
            is_legal_config=description.is_legal_config,
            supports_problem=description.supports_problem,
            dry_run=self._dry_run,
            user_defined=True,
            dims=named.dims if named else (),
            tags=named.tag_texts if named else {},
            listed=description.configs,
            list_configs=description.list_configs if has_lists else None,
            flops=partial(description.count, "flops"),
            bytes_moved=partial(description.count, "bytes_moved"),
            suite=description.problems.suite,
        )

    def version(self, backend: str) -> str:
        return f"{self.compiler(backend)}+{self.fingerprint}"

    def _python_hash(self, more_files: Mapping[Path, bytes]) -> str:
        """Hash the Python code, ignoring its location, comments, docstrings and import lines."""
        script = self.description.script
        files = {**script.sources, **more_files}
        # A module beside the description can also be a compiled extension.
        compiled = [path for path in files if path.suffix in (".so", ".pyc")]
        binaries = sorted(files.pop(path) for path in compiled)
        return stable_hash(python_hash(files, script.path.parent), binaries)

    @cached_property
    def _exact_hash(self) -> str:
        """A hash of every byte of the sources, since a changed `#include` must cause a rebuild."""
        texts = [*self.description.script.sources.values(), *self._files.values()]
        return stable_hash(self.fingerprint, sorted(texts))

    def build_key(self, call: KernelCall, target: Target) -> str:
        """Return the key of `call`'s code object in the build cache."""
        compiler = self.compiler(str(target.backend)), source_hash("compiler")
        return stable_hash(self._exact_hash, call.key, target.arch, compiler)

    def record(self, instance: Instance, target: Target) -> LaunchRecording:
        """Run the description's `launch` with no device, and return what it would launch."""
        self._launch(recording := LaunchRecording(), instance, target)
        if not recording.calls:
            raise self.description.script.error("launch", "It launches no kernel")
        return recording

    def _dry_run(self, instance: Instance, target: Target) -> None:
        self.record(instance, target)
        self.family.flops(instance.problem)
        self.family.bytes_moved(instance.problem)
        SampledReference(self.description, instance.problem, target.arch).expected()

    def jobs(self, instances: Sequence[Instance], target: Target) -> list[BuildJob]:
        specs, jobs = builds_for([], target.arch), list[BuildJob]()
        for instance in instances:
            with suppress(TilewrightError):  # timing raises it again, and stores it as a failure
                if not self.family.rejection_reason(instance.problem, instance.config, target):
                    jobs += self.builds(instance, target)
                    specs += self.check_builds(instance.problem, target)
        return list(dict.fromkeys([*(Compilation(spec, target.arch) for spec in specs), *jobs]))

    def builds(self, instance: Instance, target: Target) -> dict["UserKernelBuild", KernelCall]:
        """Return the builds of the user's code that `instance` needs, each with its call."""
        job = partial(
            UserKernelBuild,
            target=target,
            provider_type=type(self),
            settings=self.settings,
            instance=instance,
        )
        calls = self.record(instance, target).calls
        return {job(self.build_key(call, target)): call for call in calls}

    def check_builds(self, problem: Problem, target: Target) -> list[BuildSpec]:
        """Return the builds of the built-in kernels that check the output of `problem`."""
        from tilewright.gpu_runner.kernels.triton.check_products import sample_output_launch

        out = SampledReference(self.description, problem, target.arch).out
        return [sample_output_launch(out, 1).build]

    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        from tilewright.gpu_runner.user_kernels.backend import UserKernelBackend  # imports Triton

        if self._backend is None:
            self._backend = UserKernelBackend(self, backend)
        return time_problem(self._backend, instances)


@dataclass(frozen=True)
class UserKernelBuild:
    """A `BuildJob` for one call. A call cannot be pickled, so the child records it again."""

    key: str
    target: Target
    provider_type: type[KernelProvider] = field(compare=False)
    settings: FamilySettings = field(compare=False)
    instance: Instance = field(compare=False)

    def is_built(self) -> bool:
        return is_cached(self.key, self.target.arch)

    def run(self) -> None:
        provider = self.provider_type(self.settings)
        with suppress(TilewrightError):  # the file has been edited since, so this job is obsolete
            for call in provider.record(self.instance, self.target).calls:
                if provider.build_key(call, self.target) == self.key:
                    cached_code_object(self.key, self.target.arch, call.compile)


class TritonProvider(KernelProvider):
    """A kernel written in Triton."""

    backends = ("hip", "cuda")

    def __init__(self, settings: FamilySettings) -> None:
        settings.allow_only("description")
        super().__init__(settings)

    def compiler(self, backend: str) -> str:
        return compiler_version()

    @cached_property
    def _files(self) -> dict[Path, bytes]:
        if not find_spec("triton"):
            raise self.settings.error("It needs Triton on this machine: pip install triton")
        from tilewright.gpu_runner.user_kernels.triton_launches import kernel_files

        script = self.description.script
        paths = kernel_files(script.names.values()) - script.sources.keys()
        return {path: path.read_bytes() for path in paths}

    @cached_property
    def fingerprint(self) -> str:
        return self._python_hash(self._files)[:8]

    def _launch(self, recording: LaunchRecording, instance: Instance, target: Target) -> None:
        from tilewright.gpu_runner.user_kernels.triton_launches import recording_launches

        with recording_launches(recording, target.arch):
            self.description.launch(recording, instance, target)


class SourceProvider(KernelProvider):
    """A kernel written in HIP or CUDA C++, which hiprtc or NVRTC compiles."""

    def __init__(self, settings: FamilySettings) -> None:
        settings.allow_only("description", "source", "include", "flags")
        super().__init__(settings)
        self._source, self._flags = settings.path("source"), settings.strings("flags", [])
        include = settings.strings("include", [])
        self._include = [settings.folder / Path(name).expanduser() for name in include]
        self.backends = _BACKENDS_BY_SUFFIX.get(self._source.suffix, ("hip", "cuda"))
        if any(flag.startswith(("-I", "--include-path")) for flag in self._flags):
            cause = "List folders of headers under include, so that their edits count"
            raise settings.error(cause, "flags")

    def compiler(self, backend: str) -> str:
        with self.settings.locating_errors(""):
            return open_compiler(backend).version

    @cached_property
    def _files(self) -> dict[Path, bytes]:
        return read_with_headers(self._require_file("source", self._source), self._include)

    @cached_property
    def fingerprint(self) -> str:
        python = self._python_hash({})
        cpp = [code for text in self._files.values() if (code := normalise_cpp(text))]
        return stable_hash(python, self._flags, sorted(cpp))[:8]

    def _launch(self, recording: LaunchRecording, instance: Instance, target: Target) -> None:
        path, text = next(iter(self._files.items()))

        def build(kernel: str, macros: list[str]) -> CodeObject:
            flags = [*macros, *(f"-I{folder}" for folder in self._include), *self._flags]
            compiler = open_compiler(str(target.backend))
            return compiler.compile(path, text, kernel, flags, target.arch)

        run_time = self.description.run_time_axes
        build_time = {name: value for name, value in instance.config.items if name not in run_time}
        source = SourceModule(recording, build_time, build)
        self.description.launch(recording, instance, target, source=source)
