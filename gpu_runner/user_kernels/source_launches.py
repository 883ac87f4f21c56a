"""Records `source.kernel[grid, block](...)`, the launch of a kernel in HIP or CUDA C++."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.instances import AxisValue
from tilewright.gpu_runner.drivers.base import Dim3
from tilewright.gpu_runner.kernels.compiler import CodeObject
from tilewright.gpu_runner.user_kernels.recording import (
    KernelCall,
    LaunchRecording,
    kernel_argument,
    launch_dims,
)

CompileFunction = Callable[[str, list[str]], CodeObject]  # of a kernel's name, and flags

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def read_with_headers(path: Path, folders: list[Path]) -> dict[Path, bytes]:
    """A source file, and what it includes from beside itself or from `folders`."""
    found: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            found[file] = file.read_bytes()
            for name in map(bytes.decode, _INCLUDE.findall(found[file])):
                places = (folder / name for folder in (file.parent, path.parent, *folders))
                waiting += [place.resolve() for place in places if place.is_file()][:1]
    return found


class SourceModule:
    """What a description's `launch` gets as `source`. Its attributes are the file's kernels."""

    def __init__(
        self, recording: LaunchRecording, axes: Mapping[str, AxisValue], compile: CompileFunction
    ) -> None:
        macros = {name.upper(): value for name, value in axes.items()}
        self._kernel = partial(_SourceKernel, recording, macros, compile)

    def __getitem__(self, name: str) -> "_SourceKernel":
        return self._kernel(name)

    __getattr__ = __getitem__


@dataclass(frozen=True)
class _SourceKernel:
    recording: LaunchRecording
    macros: Mapping[str, AxisValue]
    compile: CompileFunction
    name: str

    def __getitem__(self, shape: object) -> Callable[..., None]:
        # Were plain numbers taken too, a grid of two or three axes would pass for all of these.
        match shape:
            case ([*grid], [*block]):
                return self._launcher(launch_dims("grid", grid), launch_dims("block", block), 0)
            case ([*grid], [*block], int(shared_bytes)) if shared_bytes >= 0:
                return self._launcher(
                    launch_dims("grid", grid), launch_dims("block", block), shared_bytes
                )
        return self()

    def _launcher(self, grid: Dim3, block: Dim3, shared_bytes: int) -> Callable[..., None]:
        if not min(block):
            raise TilewrightError(f"A block of {block} has no threads")

        def launch(*arguments: object, **more: AxisValue) -> None:
            macros = {**self.macros, **more}
            flags = [f"-D{name}={_macro_value(value)}" for name, value in macros.items()]
            key, facts = stable_hash(self.name, flags), {"constants": macros}
            build = partial(self.compile, self.name, flags)
            values = tuple(map(kernel_argument, arguments))
            self.recording.add(
                KernelCall(self.name, key, facts, build, grid, values, block, shared_bytes)
            )

        return launch

    def __call__(self, *arguments: object, **more: object) -> NoReturn:
        raise TilewrightError(
            f"Launch it as source.{self.name}[grid, block](...) or [grid, block, shared_bytes], "
            "where the grid and the block are tuples, such as (256,)"
        )


def _macro_value(value: AxisValue) -> object:
    """A switch is 0 or 1, which suits `#if` as well as `if`."""
    return int(value) if isinstance(value, bool) else value
