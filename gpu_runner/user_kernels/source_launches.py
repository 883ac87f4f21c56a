"""Reads a user's HIP or CUDA C++, and records its launches: `source.kernel[grid, block](...)`."""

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
    call_argument,
    launch_dims,
)

CompileFunction = Callable[[str, list[str]], CodeObject]  # takes a kernel's name and flags

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_LITERAL_OR_COMMENT = re.compile(
    rb"""(?P<literal> R"(?P<mark>[^()\s]*)\(.*?\)(?P=mark)"  # a raw string
        | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
        | \b\d[\w.']* )  # a number, whose ' separates digits
    | (?: //(?:\\\r?\n|[^\n])* | /\*.*?\*/ | [ \t\r] )+""",
    re.VERBOSE | re.DOTALL,
)


def normalise_cpp(text: bytes) -> list[bytes]:
    """Return the lines of C++ source without comments, `#include` lines and extra white space."""
    code = _LITERAL_OR_COMMENT.sub(lambda match: match["literal"] or b" ", text)
    return [line for line in map(bytes.strip, _INCLUDE.sub(b"", code).split(b"\n")) if line]


def read_with_headers(path: Path, folders: list[Path]) -> dict[Path, bytes]:
    """Return a source file's contents, then those of its headers beside it or in `folders`."""
    contents: dict[Path, bytes] = {}
    unread = [path]
    while unread:
        if (file := unread.pop()) not in contents:
            contents[file] = file.read_bytes()
            for name in map(bytes.decode, _INCLUDE.findall(contents[file])):
                candidates = (folder / name for folder in (file.parent, path.parent, *folders))
                unread += [header.resolve() for header in candidates if header.is_file()][:1]
    return contents


class SourceModule:
    """The `source` argument of a description's `launch`. Its attributes are the kernels."""

    def __init__(
        self, recording: LaunchRecording, axes: Mapping[str, AxisValue], compile: CompileFunction
    ) -> None:
        macros = {
            name.upper() if name.islower() and name.upper() not in axes else name: value
            for name, value in axes.items()
            if value is not None
        }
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
        # Plain numbers are refused, or a lone grid such as (4, 8) would be read as grid and block.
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

        def launch(*arguments: object, **extra_macros: AxisValue) -> None:
            macros = {**self.macros, **extra_macros}
            flags = [f"-D{name}={_macro_value(value)}" for name, value in macros.items()]
            key, facts = stable_hash(self.name, flags), {"constants": macros}
            build = partial(self.compile, self.name, flags)
            values = tuple(map(call_argument, arguments))
            self.recording.add(
                KernelCall(self.name, key, facts, build, grid, values, block, shared_bytes)
            )

        return launch

    def __call__(self, *arguments: object, **extra_macros: object) -> NoReturn:
        raise TilewrightError(
            f"Launch it as source.{self.name}[grid, block](...) or [grid, block, shared_bytes], "
            "where the grid and the block are tuples, such as (256,)"
        )


def _macro_value(value: AxisValue) -> object:
    """Return a boolean as 0 or 1, which works in `#if` as well as in `if`."""
    return int(value) if isinstance(value, bool) else value
