"""The two kinds of GPU kernel that `[families.NAME]` may declare."""

from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.kernels.compiler import Binary, compiler_version
from tilewright.gpu_runner.user_kernels.description.steps import Recording
from tilewright.gpu_runner.user_kernels.entries import Entry
from tilewright.gpu_runner.user_kernels.kernels.described import DescribedKernel
from tilewright.gpu_runner.user_kernels.kernels.rtc import open_compiler
from tilewright.gpu_runner.user_kernels.kernels.source_calls import Source, read_with_headers

_ONE_VENDOR = {".hip": ("hip",), ".cu": ("cuda",)}


class TritonKernel(DescribedKernel):
    backends = ("hip", "cuda")

    def __init__(self, entry: Entry) -> None:
        entry.allow_only("description")
        super().__init__(entry)

    def compiler(self, backend: str) -> str:
        return compiler_version()

    def _sources(self) -> list[object]:
        if not find_spec("triton"):
            raise self.entry.fault("It needs Triton on this machine: pip install triton")
        from tilewright.gpu_runner.user_kernels.kernels.triton_calls import kernel_files

        script = self.description.script
        files = kernel_files(script.names.values()) - script.sources.keys()
        return [*sorted(file.read_bytes() for file in files)]

    def _launch(self, recording: Recording, instance: Instance, target: Target) -> None:
        from tilewright.gpu_runner.user_kernels.kernels.triton_calls import recording_launches

        with recording_launches(recording, target.arch):
            self.description.launch(recording, instance, target)


class SourceKernel(DescribedKernel):
    def __init__(self, entry: Entry) -> None:
        entry.allow_only("description", "source", "include", "flags")
        super().__init__(entry)
        self._source, self._flags = entry.path("source"), entry.strings("flags", [])
        folder = entry.settings.parent
        self._include = [folder / Path(each).expanduser() for each in entry.strings("include", [])]
        self.backends = _ONE_VENDOR.get(self._source.suffix, ("hip", "cuda"))
        if any(flag.startswith(("-I", "--include-path")) for flag in self._flags):
            cause = "List folders of headers under include, so that their edits count"
            raise entry.fault(cause, "flags")

    def compiler(self, backend: str) -> str:
        try:
            return open_compiler(backend).version
        except TilewrightError as error:
            raise self.entry.fault(error) from error

    @cached_property
    def _files(self) -> dict[Path, bytes]:
        """The source comes first."""
        return read_with_headers(self._existing("source", self._source), self._include)

    def _sources(self) -> list[object]:
        return [self._flags, *self._files.values()]

    def _launch(self, recording: Recording, instance: Instance, target: Target) -> None:
        path, text = next(iter(self._files.items()))

        def build(kernel: str, macros: list[str]) -> Binary:
            flags = [*macros, *(f"-I{folder}" for folder in self._include), *self._flags]
            return open_compiler(str(target.backend)).compile(
                path, text, kernel, flags, target.arch
            )

        axes = instance.config.axes
        fixed = {axis.name: axes[axis.name] for axis in self.family.axes if axis.build_time}
        self.description.launch(recording, instance, target, source=Source(recording, fixed, build))
