"""Records `source.kernel[grid, block](...)`, the launch of a kernel in HIP or CUDA C++."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from tilewright.core.errors import TilewrightError
from tilewright.core.files import digest
from tilewright.core.instances import AxisValue
from tilewright.gpu_runner.drivers.base import Sizes
from tilewright.gpu_runner.kernels.compiler import Binary
from tilewright.gpu_runner.user_kernels.description.steps import Call, Recording, sizes, value_of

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
        # Were plain numbers taken too, a grid of two or three axes would pass for all of these.
        match shape:
            case ([*grid], [*block]):
                return self._launcher(sizes("grid", grid), sizes("block", block), 0)
            case ([*grid], [*block], int(shared_bytes)) if shared_bytes >= 0:
                return self._launcher(sizes("grid", grid), sizes("block", block), shared_bytes)
        return self()

    def _launcher(self, grid: Sizes, block: Sizes, shared_bytes: int) -> Callable[..., None]:
        if not min(block):
            raise TilewrightError(f"A block of {block} has no threads")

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

    def __call__(self, *arguments: object, **more: object) -> NoReturn:
        raise TilewrightError(
            f"Launch it as source.{self.name}[grid, block](...) or [grid, block, shared_bytes], "
            "where the grid and the block are tuples, such as (256,)"
        )


def _macro(value: AxisValue) -> object:
    """A switch is 0 or 1, which suits `#if` as well as `if`."""
    return int(value) if isinstance(value, bool) else value
