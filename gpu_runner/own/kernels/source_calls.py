"""Records `source.kernel[grid, block](...)`, the launch of a kernel in HIP or CUDA C++."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpu_runner.kernels.compiler import Binary
from gpu_runner.own.description.steps import Call, Recording, sizes, value_of
from workloads.errors import TilewrightError
from workloads.files import digest
from workloads.instances import AxisValue

Compile = Callable[[str, list[str]], Binary]  # of a kernel's name, and flags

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


class Source:
    """What a description's `launch` gets as `source`. Its attributes are the file's kernels."""

    def __init__(
        self, recording: Recording, axes: Mapping[str, AxisValue], compile: Compile
    ) -> None:
        macros = {name.upper(): value for name, value in axes.items()}
        self._kernel = partial(_Kernel, recording, macros, compile)

    def __getitem__(self, name: str) -> "_Kernel":
        return self._kernel(name)

    __getattr__ = __getitem__


@dataclass(frozen=True)
class _Kernel:
    recording: Recording
    macros: Mapping[str, AxisValue]
    compile: Compile
    name: str

    def __getitem__(self, shape: object) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            self()
        assert isinstance(shape, tuple)
        grid, block, shared_bytes = (
            sizes("grid", shape[0]),
            sizes("block", shape[1]),
            (*shape, 0)[2],
        )
        if not math.prod(block) or not isinstance(shared_bytes, int) or shared_bytes < 0:
            self()

        def launch(*arguments: object, **more: AxisValue) -> None:
            macros = {**self.macros, **more}
            flags = [f"-D{name}={_macro(value)}" for name, value in macros.items()]
            key, facts = digest(self.name, flags), {"constants": macros}
            build = partial(self.compile, self.name, flags)
            values = tuple(map(value_of, arguments))
            self.recording.add(
                Call(self.name, key, facts, build, grid, values, block, shared_bytes)
            )

        return launch

    def __call__(self, *arguments: object, **more: object) -> None:
        raise TilewrightError(
            f"Launch it as source.{self.name}[grid, block](...), with at least one thread, or as "
            f"source.{self.name}[grid, block, shared_bytes](...)"
        )


def _macro(value: AxisValue) -> object:
    """A switch is 0 or 1, which suits `#if` as well as `if`."""
    return int(value) if isinstance(value, bool) else value
